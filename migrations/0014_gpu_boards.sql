-- An index of the GPU boards that each row of `facts` names. With it, the endpoints that share a GPU are
-- found without reading the facts of every target.
CREATE TABLE gpu_boards (
    board TEXT NOT NULL,
    facts INTEGER NOT NULL REFERENCES facts (hash) ON DELETE CASCADE,
    PRIMARY KEY (board, facts)
) STRICT, WITHOUT ROWID;

CREATE INDEX gpu_boards_by_facts ON gpu_boards (facts);
CREATE INDEX targets_by_facts ON targets (facts);

CREATE TRIGGER index_gpu_boards AFTER INSERT ON facts WHEN json_valid(new.json) BEGIN
    INSERT OR IGNORE INTO gpu_boards
    SELECT gpu.value ->> 'board', new.hash FROM json_each(new.json, '$.gpus') AS gpu
    WHERE gpu.value ->> 'board' != '';
END;

INSERT OR IGNORE INTO gpu_boards
SELECT gpu.value ->> 'board', hash FROM facts, json_each(iif(json_valid(facts.json), facts.json, '{}'), '$.gpus') AS gpu
WHERE gpu.value ->> 'board' != '';
