-- Incidents, what they are judged by, and the alerts that they send. Times are Unix milliseconds.

CREATE TABLE incidents (
    id TEXT PRIMARY KEY,
    endpoint_id INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    -- Found in imported data: replaced as a whole by the next import, and never announced.
    imported INTEGER NOT NULL,
    start_ms INTEGER NOT NULL,
    end_ms INTEGER,
    -- The incident as JSON. Its end and acknowledgement are read from the columns.
    report TEXT NOT NULL,
    acknowledged_ms INTEGER,
    acknowledged_by TEXT,
    -- It opened, closed or got worse, and the receivers may have to be told.
    alert_due INTEGER NOT NULL DEFAULT 0,
    -- The alert, as JSON, that the receivers know to be firing.
    announced TEXT
) STRICT;
CREATE INDEX incidents_by_start ON incidents (endpoint_id, start_ms);
CREATE INDEX incidents_open ON incidents (endpoint_id) WHERE end_ms IS NULL;
CREATE INDEX incidents_due ON incidents (start_ms) WHERE alert_due;
CREATE INDEX incidents_announced ON incidents (start_ms) WHERE announced IS NOT NULL;

-- How far the rules have read an endpoint, and what they remember. A state that a later release
-- cannot decode costs only the baselines.
CREATE TABLE diagnosis_progress (
    endpoint_id INTEGER PRIMARY KEY REFERENCES endpoints (id) ON DELETE CASCADE,
    judged_until_ms INTEGER NOT NULL,
    state BLOB NOT NULL
) STRICT;

-- Objectives, threshold rules and mutes. One set in the pages has an endpoint_id. One from the config
-- file is rewritten whenever the file is read, and has an endpoint_name, or neither for every endpoint.
CREATE TABLE policies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    endpoint_id INTEGER REFERENCES endpoints (id) ON DELETE CASCADE,
    endpoint_name TEXT,
    definition TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX policies_once ON policies (endpoint_id, kind, definition);

CREATE TABLE receivers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    -- A secret. NULL for a receiver from the config file, whose URL is never stored.
    url TEXT,
    delivered_ms INTEGER,
    -- Why the latest attempt failed, and when; NULL after a success.
    failure TEXT,
    failed_ms INTEGER
) STRICT;

-- Each receiver's alerts, sent in the order of their ids and deleted once accepted.
CREATE TABLE alert_queue (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    receiver_id INTEGER NOT NULL REFERENCES receivers (id) ON DELETE CASCADE,
    alert TEXT NOT NULL
) STRICT;
CREATE INDEX alert_queue_by_receiver ON alert_queue (receiver_id);
