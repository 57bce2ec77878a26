//! The inside of the `inferscope` binary. It exists for tests, benchmarks and fuzzing, and
//! promises nothing: users rely on the command line, the routes and the stored data.
//!
//! `docs/architecture.md` maps these modules. Imports point towards `signal`.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod alert;
pub mod app;
pub mod chart;
pub mod cli;
pub mod collect;
pub mod config;
pub mod demo;
pub mod diagnose;
pub mod dialect;
pub mod discover;
pub mod exposition;
pub mod health;
pub mod input;
pub mod load_test;
pub mod net;
pub mod oidc;
pub mod query;
pub mod remote;
pub mod requests;
pub mod retry;
pub mod service;
pub mod signal;
pub mod store;
pub mod tap;
pub mod text;
pub mod usage;
pub mod watch;
pub mod web;
