//! Everything between a response and an interval: the parser, the dialects and `import`.

mod bad_input;
mod captures;
mod continuity;
mod counting;
mod deployments;
mod engines;
mod import;
mod invariants;
mod machines;
mod manual;
mod mtplx;
mod options;
mod parser;
mod recordings;
mod watch;
