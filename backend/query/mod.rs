//! A range and a step, to a table of columns.
