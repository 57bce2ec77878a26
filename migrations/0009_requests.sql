-- Single requests, and their totals. No table here holds a prompt, an answer or an API key.

-- Records in blocks of up to 256, in the order in which they were written. docs/internals/request-records.md
-- describes the blob. Only an endpoint's newest block is ever rewritten.
CREATE TABLE request_blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    endpoint INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    -- The earliest and the latest arrival among its records.
    first_ms INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    records INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;

CREATE INDEX request_blocks_by_time ON request_blocks (endpoint, last_ms, first_ms, records);
CREATE INDEX request_blocks_by_endpoint ON request_blocks (endpoint);

-- Written in the same transaction as the records, and kept after those have been deleted.
CREATE TABLE request_totals (
    endpoint INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    -- The start of the quarter-hour in which the requests arrived.
    quarter_ms INTEGER NOT NULL,
    -- A record's source, or 'gateway'. Several sources can have counted the same request.
    source TEXT NOT NULL,
    -- Each is empty where it is unknown.
    client TEXT NOT NULL,
    model TEXT NOT NULL,
    -- Requests of every outcome. The next three counts are parts of it.
    requests INTEGER NOT NULL,
    errors INTEGER NOT NULL,
    rejected INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    -- Cached tokens are included in the prompt tokens.
    prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    PRIMARY KEY (endpoint, quarter_ms, source, client, model)
) STRICT, WITHOUT ROWID;

-- The names that admins have given to clients. A client has one name on every endpoint.
CREATE TABLE client_names (
    client TEXT PRIMARY KEY,
    name TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- One row: the secret with which API keys are hashed into the ids of clients.
CREATE TABLE client_secret (secret BLOB NOT NULL) STRICT;
INSERT INTO client_secret VALUES (randomblob(32));

-- Tokens get a third role. SQLite cannot change a constraint, so the table is made anew.
CREATE TABLE tokens_with_ingest (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    name        TEXT NOT NULL UNIQUE COLLATE NOCASE,
    role        TEXT NOT NULL CHECK (role IN ('admin', 'viewer', 'ingest')),
    secret_hash BLOB NOT NULL UNIQUE,
    created_ms  INTEGER NOT NULL
) STRICT;

INSERT INTO tokens_with_ingest SELECT id, name, role, secret_hash, created_ms FROM tokens;
DROP TRIGGER token_removed;
DROP TABLE tokens;
ALTER TABLE tokens_with_ingest RENAME TO tokens;
CREATE TRIGGER token_removed AFTER DELETE ON tokens BEGIN UPDATE access_changes SET count = count + 1; END;
