-- Deploys and other events that people mark on an endpoint's charts.

CREATE TABLE notes (
    -- Never reused, so that a repeated DELETE cannot remove a newer note.
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    endpoint_id INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    -- Unix milliseconds.
    time_ms INTEGER NOT NULL,
    text TEXT NOT NULL,
    -- A pipeline that retries its request marks the deploy once.
    UNIQUE (endpoint_id, time_ms, text)
) STRICT;
