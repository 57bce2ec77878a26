use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scrape {
    pub t_ms: i64,
    pub status: u16,
    pub content_type: Option<String>,
    pub body: String,
}

pub fn recording_path(name: &str) -> String {
    format!("{}/tests/recordings/{name}/scrapes.jsonl.gz", super::repository().display())
}

pub fn scrapes(name: &str) -> Vec<Scrape> {
    scrapes_in(Path::new(&recording_path(name)))
}

pub fn scrapes_in(gzipped: &Path) -> Vec<Scrape> {
    let lines = BufReader::new(flate2::read::GzDecoder::new(File::open(gzipped).unwrap())).lines();
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

pub fn truth(name: &str) -> serde_json::Value {
    let path = Path::new(&recording_path(name)).with_file_name("truth.json");
    serde_json::from_reader(File::open(path).unwrap()).unwrap()
}

pub fn write_recording(path: &Path, scrapes: &[Scrape]) {
    let lines: String = scrapes.iter().map(|scrape| serde_json::to_string(scrape).unwrap() + "\n").collect();
    std::fs::write(path, lines).unwrap();
}
