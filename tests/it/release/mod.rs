//! What later releases must keep.

mod interface;
