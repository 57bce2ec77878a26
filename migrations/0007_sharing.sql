-- A link keeps showing the history of an endpoint that was removed. It is revoked as soon as another
-- engine is added under that endpoint's name.
ALTER TABLE share_links ADD COLUMN endpoint_removed INTEGER NOT NULL DEFAULT 0;

-- The hosts that an endpoint's named targets have had. `targets` holds only their names, and a share
-- link must hide a host from old notes even after its target has moved or has been removed.
CREATE TABLE target_hosts (
    endpoint_id INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    host        TEXT NOT NULL,
    PRIMARY KEY (endpoint_id, host)
) STRICT, WITHOUT ROWID;
