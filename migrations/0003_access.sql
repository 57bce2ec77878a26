-- Who may see and change things, and the endpoints that were added in the pages or the API.
-- A `secret_hash` is the SHA-256 of 256 random bits; the secret itself is never stored.

CREATE TABLE users (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    name          TEXT NOT NULL UNIQUE COLLATE NOCASE,
    role          TEXT NOT NULL CHECK (role IN ('admin', 'viewer')),
    password_hash TEXT NOT NULL, -- Argon2id, as a PHC string
    created_ms    INTEGER NOT NULL
) STRICT;

CREATE TABLE sessions (
    secret_hash BLOB PRIMARY KEY,
    user_id     INTEGER NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    expires_ms  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE tokens (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    name        TEXT NOT NULL UNIQUE COLLATE NOCASE,
    role        TEXT NOT NULL CHECK (role IN ('admin', 'viewer')),
    secret_hash BLOB NOT NULL UNIQUE,
    created_ms  INTEGER NOT NULL
) STRICT;

CREATE TABLE share_links (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    endpoint_id INTEGER NOT NULL REFERENCES endpoints (id) ON DELETE CASCADE,
    label       TEXT NOT NULL,
    secret_hash BLOB NOT NULL UNIQUE,
    from_ms     INTEGER, -- both NULL for a link to all of the endpoint's history
    to_ms       INTEGER,
    expires_ms  INTEGER NOT NULL
) STRICT;

CREATE TABLE managed_endpoints (
    endpoint_id INTEGER PRIMARY KEY REFERENCES endpoints (id) ON DELETE CASCADE,
    definition  TEXT NOT NULL -- JSON, with the targets' credentials
) STRICT;

-- Counts the changes that can end someone's access, whichever process makes them. The server
-- watches this one number, and checks its open WebSockets again only when it moves.
CREATE TABLE access_changes (count INTEGER NOT NULL) STRICT;
INSERT INTO access_changes VALUES (0);

CREATE TRIGGER user_added AFTER INSERT ON users BEGIN UPDATE access_changes SET count = count + 1; END;
CREATE TRIGGER user_changed AFTER UPDATE ON users BEGIN UPDATE access_changes SET count = count + 1; END;
CREATE TRIGGER session_ended AFTER DELETE ON sessions BEGIN UPDATE access_changes SET count = count + 1; END;
CREATE TRIGGER token_removed AFTER DELETE ON tokens BEGIN UPDATE access_changes SET count = count + 1; END;
CREATE TRIGGER link_removed AFTER DELETE ON share_links BEGIN UPDATE access_changes SET count = count + 1; END;
