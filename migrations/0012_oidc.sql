-- The people who sign in through an OpenID Connect provider. They are kept apart from `users`, so that
-- no name or e-mail address can link one of them to a password account. No token is stored.

CREATE TABLE oidc_users (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    issuer       TEXT NOT NULL,
    subject      TEXT NOT NULL,
    -- These three are replaced at each sign-in. The name is only shown, and need not be unique.
    name         TEXT NOT NULL,
    role         TEXT NOT NULL CHECK (role IN ('admin', 'viewer')),
    signed_in_ms INTEGER NOT NULL,
    UNIQUE (issuer, subject)
) STRICT;

CREATE TABLE oidc_sessions (
    secret_hash   BLOB PRIMARY KEY,
    user_id       INTEGER NOT NULL REFERENCES oidc_users (id) ON DELETE CASCADE,
    -- A hash of the settings that admitted the person. The session counts only while they are in force.
    settings_hash BLOB NOT NULL,
    expires_ms    INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TRIGGER oidc_user_changed AFTER UPDATE ON oidc_users BEGIN UPDATE access_changes SET count = count + 1; END;
CREATE TRIGGER oidc_session_ended AFTER DELETE ON oidc_sessions BEGIN UPDATE access_changes SET count = count + 1; END;
