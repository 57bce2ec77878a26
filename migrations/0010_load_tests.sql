-- Load tests. Times are milliseconds since 1970 UTC.

CREATE TABLE load_tests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    endpoint_id INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    started_ms INTEGER NOT NULL,
    -- When the test ended. While it runs, when its process last saved it, which it does twice a second.
    saved_ms INTEGER NOT NULL,
    is_running INTEGER NOT NULL,
    -- Set by any process, and read by the one that runs the test.
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    -- The plan and the finished steps, as JSON.
    run TEXT NOT NULL
) STRICT;

CREATE INDEX load_tests_by_endpoint ON load_tests (endpoint_id, started_ms);

-- One row. For each endpoint of the latest server's config file and command line, where it is defined,
-- as JSON. It lets `inferscope bench NAME` find the endpoint.
CREATE TABLE configured_endpoints (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    json TEXT NOT NULL
) STRICT;
