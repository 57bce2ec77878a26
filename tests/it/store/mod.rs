//! SQLite: packing, retention and faults.
