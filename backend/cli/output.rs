//! Standard output, which may be a full disk or a pipe that has closed.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};

/// Returns false if the reader has closed the pipe, as `head` does once it has enough.
pub fn write(bytes: &[u8]) -> Result<bool> {
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

pub fn line(text: impl Display) -> Result<()> {
    write(format!("{text}\n").as_bytes()).map(drop)
}
