//! Pages, charts and live updates.
