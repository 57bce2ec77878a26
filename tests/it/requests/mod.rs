//! Single requests: reading replies and spans, the tap, storage, the routes and the tab.

mod engine;
mod invariants;
mod progress;
mod replies;
mod spans;
mod storage;
mod tab;
mod tap;
mod traces;
mod without_metrics;

/// A reply of a real Ollama 0.24.0, or the request that led to it.
fn ollama(file: &str) -> Vec<u8> {
    std::fs::read(crate::support::repository().join("tests/replies/ollama").join(file)).unwrap()
}
