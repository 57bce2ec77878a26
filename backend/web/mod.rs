//! Routes, pages, the API, live updates and access.
