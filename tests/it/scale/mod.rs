//! The simulator, discovery and remote stores.
