//! Users, sessions, tokens, share links and managed endpoints.
