//! Incidents, objectives and the alert queue.
