//! The SQLite store. Every interval in these tests is constructed.

mod combining;
mod crash;
mod damage;
mod fixture;
mod fleet;
mod folder;
mod full_disk;
mod model;
mod retention;
mod supervision;
