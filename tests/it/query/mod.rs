//! Columns, percentiles, the data routes and CSV.
