//! The modules that do no I/O, under the main crate's name, so that only they are instrumented.

#[path = "../../backend/dialect/mod.rs"]
pub mod dialect;
#[path = "../../backend/exposition/mod.rs"]
pub mod exposition;
#[path = "../../backend/requests/mod.rs"]
pub mod requests;
#[path = "../../backend/signal/mod.rs"]
pub mod signal;
