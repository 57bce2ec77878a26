-- Replica time, idle time, GPU time and energy are stored with each scrape from this release on. For
-- the scrapes that a target had stored before, up to `until_ms`, they are worked out when read.
CREATE TABLE unmetered (
    target INTEGER PRIMARY KEY REFERENCES targets (id) ON DELETE CASCADE,
    until_ms INTEGER NOT NULL
) STRICT;

INSERT INTO unmetered SELECT id, last_ms FROM targets WHERE origin != 'fleet' AND last_ms NOT NULL;

-- A gateway's counters as they were last read, from which the next scrape's increases are worked out.
-- A series is known by a hash of its labels, so no e-mail or address is stored.
CREATE TABLE gateway_readings (
    target INTEGER PRIMARY KEY REFERENCES targets (id) ON DELETE CASCADE,
    data BLOB NOT NULL
) STRICT;

-- The receivers that get the weekly summary, each with the end of the last week that was queued for it.
CREATE TABLE summary_receivers (
    receiver_id INTEGER PRIMARY KEY REFERENCES receivers (id) ON DELETE CASCADE,
    queued_until_ms INTEGER NOT NULL
) STRICT;
