//! Every test, in one binary, since each further binary costs a link of the whole program.

mod collect;
mod diagnosis;
mod health;
mod kubernetes;
mod load_tests;
mod pages;
mod query;
mod release;
mod requests;
mod scale;
mod sources;
mod store;
mod support;
mod team;
mod usage;
