//! Files that people save from an editor.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Passes UTF-8 through without its byte-order mark, and turns UTF-16 that has one into UTF-8.
pub fn decode_text(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

pub fn read_text_file(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = File::open(path)
        .and_then(|file| decode_text(file).take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
    read.map_err(|error| match error.kind() {
        ErrorKind::InvalidData => anyhow!("{} is not UTF-8 text; save it as UTF-8", path.display()),
        _ => anyhow!("cannot read {}: {error}", path.display()),
    })?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "{} is larger than the limit of 16 MiB", path.display());
    Ok(text)
}
