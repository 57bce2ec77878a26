//! Stylesheets, scripts and the icon, from inside the binary.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use rust_embed::Embed;

use crate::web::{WebError, WebResult};

#[derive(Embed)]
#[folder = "frontend/assets"]
struct Assets;

/// Changes whenever any asset does. It is a folder of the path, so that the modules that a script
/// imports are versioned too.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let files = Assets::iter().filter_map(|name| Assets::get(&name));
    let hashes: Vec<u8> = files.flat_map(|file| file.metadata.sha256_hash()).collect();
    format!("{:08x}", crc32fast::hash(&hashes))
});

pub fn path(file: &str) -> String {
    format!("/assets/{}/{file}", *VERSION)
}

pub async fn serve(Path((version, name)): Path<(String, String)>) -> WebResult<Response> {
    let file = Assets::get(&name)
        .ok_or_else(|| WebError::not_found(format_args!("there is no asset {name:?}; reload the page")))?;
    let caching = if version == *VERSION { "public, max-age=31536000, immutable" } else { "no-cache" };
    Ok(([(CONTENT_TYPE, file.metadata.mimetype()), (CACHE_CONTROL, caching)], file.data.clone())
        .into_response())
}
