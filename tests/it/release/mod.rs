//! What later releases must keep.

mod frozen;
mod interface;
mod layers;
