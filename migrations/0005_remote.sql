-- What a collector has scraped and a remote store has not yet taken. Empty without `--store`.

CREATE TABLE spool_targets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    endpoint TEXT NOT NULL,
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    facts TEXT NOT NULL DEFAULT '{}',
    -- The state after the last entry that was spooled, written in that entry's transaction.
    checkpoint BLOB,
    -- The running totals after the last entry that was sent, written as that entry is deleted.
    ledger BLOB,
    retired_ms INTEGER,
    UNIQUE (endpoint, key)
) STRICT;

CREATE TABLE spool (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    target_id INTEGER NOT NULL REFERENCES spool_targets (id) ON DELETE CASCADE,
    entry BLOB NOT NULL
) STRICT;
CREATE INDEX spool_by_target ON spool (target_id);

CREATE TABLE spool_state (
    -- The size of all entries.
    bytes INTEGER NOT NULL,
    -- Entries up to this id may have reached the store, so they are only ever sent again unchanged.
    sending_until INTEGER NOT NULL
) STRICT;
INSERT INTO spool_state VALUES (0, 0);

CREATE TRIGGER spool_grows AFTER INSERT ON spool
BEGIN
    UPDATE spool_state SET bytes = bytes + length(NEW.entry);
END;

CREATE TRIGGER spool_shrinks AFTER DELETE ON spool
BEGIN
    UPDATE spool_state SET bytes = bytes - length(OLD.entry);
END;
