//! A table to SVG, with plotters. It never queries.
