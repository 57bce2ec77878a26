//! A Prometheus-compatible store, behind the same `Sink` and `History` as SQLite.
