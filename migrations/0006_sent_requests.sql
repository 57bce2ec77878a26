-- The last requests that a remote store took, and may yet lose in a crash.
CREATE TABLE spool_sent (
    id INTEGER PRIMARY KEY,
    taken_ms INTEGER NOT NULL,
    body BLOB NOT NULL
) STRICT;
