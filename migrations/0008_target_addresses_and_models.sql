-- The URL of a named target, without any secret. It lets the history follow when the name changes.
ALTER TABLE targets ADD COLUMN address TEXT;
CREATE INDEX targets_by_address ON targets (endpoint, address) WHERE address NOT NULL;

-- The models that an endpoint keeps apart. Once it has too many, new ones are stored together.
CREATE TABLE model_names (
    endpoint INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    -- The start of the last UTC day on which the model was reported.
    last_day_ms INTEGER NOT NULL,
    PRIMARY KEY (endpoint, name)
) STRICT, WITHOUT ROWID;
