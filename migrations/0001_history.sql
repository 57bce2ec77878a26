-- The measurements. docs/storage.md describes how they move between these tables, and each blob.
-- Times are milliseconds since 1970 UTC. Ids are never reused, as other processes may hold them.

CREATE TABLE endpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    -- Retention has dropped what was kept at this resolution before the moment; NULL until it does.
    scrapes_from INTEGER,
    minutes_from INTEGER,
    hours_from INTEGER
) STRICT;

-- Shared, since the replicas of a fleet are mostly alike.
CREATE TABLE facts (
    hash INTEGER PRIMARY KEY,
    json TEXT NOT NULL
) STRICT;

CREATE TABLE targets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    endpoint INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    -- A 'fleet' is no real target: it holds the endpoint's other targets, combined.
    origin TEXT NOT NULL CHECK (origin IN ('scraped', 'imported', 'fleet')),
    is_replica INTEGER NOT NULL DEFAULT 1,
    facts INTEGER,
    first_ms INTEGER,
    last_ms INTEGER,
    period_ms INTEGER,
    -- Its last row that has left the journal, and its last row in a chunk.
    folded_ms INTEGER,
    packed_ms INTEGER
) STRICT;

CREATE UNIQUE INDEX targets_by_key ON targets (endpoint, key) WHERE origin != 'fleet';
CREATE UNIQUE INDEX fleets ON targets (endpoint) WHERE origin = 'fleet';
CREATE INDEX targets_by_endpoint ON targets (endpoint);

-- A target's last readings, written with the intervals that lead up to them.
CREATE TABLE checkpoints (
    target INTEGER PRIMARY KEY REFERENCES targets (id) ON DELETE CASCADE,
    data BLOB NOT NULL
) STRICT;

-- Every interval is in exactly one of journal, fragments and chunks. Each of their rows gives the
-- times of its first and last interval, and the longest time between scrapes among them.

-- The last minute or two, in order of arrival.
CREATE TABLE journal (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    endpoint INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    first_ms INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    period_ms INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;

CREATE INDEX journal_by_endpoint ON journal (endpoint, id, first_ms, last_ms, period_ms);

-- A target's open hour, in order of id.
CREATE TABLE fragments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    target INTEGER NOT NULL REFERENCES targets (id) ON DELETE CASCADE,
    hour_ms INTEGER NOT NULL,
    -- How many times its rows have been merged into a larger fragment.
    generation INTEGER NOT NULL,
    first_ms INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    period_ms INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;

CREATE INDEX fragments_by_target ON fragments (target, hour_ms, generation, first_ms, last_ms, period_ms);

-- Packed history. Every tier holds all of it, until retention drops that tier.
CREATE TABLE chunks (
    target INTEGER NOT NULL REFERENCES targets (id) ON DELETE CASCADE,
    -- The time that one row stands for; 0 where a row is one scrape.
    width_ms INTEGER NOT NULL,
    start_ms INTEGER NOT NULL,
    first_ms INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    period_ms INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (target, width_ms, start_ms)
) STRICT;

-- Where a fleet's combined rows lag behind its targets' own, which are read instead.
CREATE TABLE stale (
    endpoint INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    hour_ms INTEGER NOT NULL,
    -- 1 once combining has begun, so that intervals arriving meanwhile start a new row.
    claimed INTEGER NOT NULL,
    from_ms INTEGER NOT NULL,
    to_ms INTEGER NOT NULL,
    PRIMARY KEY (endpoint, hour_ms, claimed)
) STRICT, WITHOUT ROWID;

-- One row: the wall clock as retention last saw it.
CREATE TABLE clock (
    seen_ms INTEGER NOT NULL,
    paused_until_ms INTEGER NOT NULL
) STRICT;

INSERT INTO clock VALUES (unixepoch() * 1000, 0);

-- The size of the stored data, noted hourly, from which the status page tells its growth.
CREATE TABLE sizes (
    hour_ms INTEGER PRIMARY KEY,
    bytes INTEGER NOT NULL
) STRICT;
