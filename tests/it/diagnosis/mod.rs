//! Incidents, objectives, headroom, comparisons and alerts.
