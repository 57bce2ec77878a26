//! The SQLite store. Every interval in these tests is constructed.

mod fixture;
mod model;
