//! The Prometheus and OpenMetrics text parser. It knows no engine.
