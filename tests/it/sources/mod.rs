//! Everything between a response and an interval: the parser, the dialects and `import`.

mod recordings;
mod watch;
