use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Scrape, Server, run_ok, write_recording};

/// 2026-03-01T10:00:00Z
pub const START_MS: i64 = 1_772_359_200_000;

pub struct Site {
    pub server: Server,
    _data: TempDir,
}

impl Site {
    /// Imports each endpoint's recording, and serves these targets beside them.
    pub fn start(imports: &[(&str, &str)], targets: &[&str]) -> Self {
        let data = TempDir::new().unwrap();
        for (endpoint, path) in imports {
            run_ok(data.path(), &["import", endpoint, path]);
        }
        Self {
            server: Server::start(data.path(), &[&["serve", "--interval", "200ms"], targets].concat()),
            _data: data,
        }
    }

    /// One endpoint, `made`, from constructed bodies at so many seconds after `START_MS`. `None` is a failed scrape.
    pub fn constructed(bodies: impl IntoIterator<Item = (i64, Option<String>)>) -> Self {
        let scrape = |(second, body): (i64, Option<String>)| Scrape {
            t_ms: START_MS + second * 1000,
            status: if body.is_some() { 200 } else { 0 },
            content_type: Some("text/plain".to_owned()),
            body: body.unwrap_or_default(),
        };
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("made.jsonl");
        write_recording(&path, &bodies.into_iter().map(scrape).collect::<Vec<_>>());
        Self::start(&[("made", path.to_str().unwrap())], &[])
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        let response =
            self.server.client.post(format!("{}{path}", self.server.url)).json(&body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// The status and the body.
    pub async fn ask(&self, path: &str) -> (u16, String) {
        let response = self.server.get(path).await;
        (response.status().as_u16(), response.text().await.unwrap())
    }
}

/// The markup of one panel of a page.
pub fn panel<'a>(page: &'a str, id: &str) -> Option<&'a str> {
    let (_, rest) = page.split_once(&format!("id=\"panel-{id}\""))?;
    Some(rest.split_once("</article>")?.0)
}

/// Every piece of text in an SVG file, which must be well-formed.
pub fn texts(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    let texts = document.descendants().filter(|node| node.has_tag_name("text"));
    texts.filter_map(|node| node.text()).map(str::to_owned).collect()
}

/// How many separate pieces the paths of this class draw.
pub fn pieces(svg: &str, class: &str) -> usize {
    let document = roxmltree::Document::parse(svg).unwrap();
    let paths = document.descendants().filter(|node| node.attribute("class") == Some(class));
    paths.filter_map(|node| node.attribute("d")).map(|data| data.matches('M').count()).sum()
}
