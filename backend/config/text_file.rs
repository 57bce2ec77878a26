//! Files that people save from an editor.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads UTF-8 or, after a byte-order mark, UTF-16.
pub fn read_text_file(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| {
            let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
            decoded.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)
        })
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "{} is larger than the limit of 16 MiB", path.display());
    Ok(text)
}
