//! The parser, the dialects and exact counts.
