//! What later releases must keep.
