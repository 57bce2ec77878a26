//! Prometheus's `file_sd`: JSON or YAML files that something else rewrites.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use glob::{MatchOptions, Pattern};

use super::groups::{self, UrlDefaults};
use super::{Found, FoundTarget};
use crate::input::{TargetUrl, read_text_file, split_start};

const MAX_FILES: usize = 1000;

/// An editor that saves by renaming leaves no file for a moment, so when targets seem to have gone, the
/// files are read again after this long.
const SAVING_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq)]
pub struct FileSource {
    location: Location,
    defaults: UrlDefaults,
    /// What each file held when it last could be read.
    last_good: BTreeMap<PathBuf, Vec<TargetUrl>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Location {
    One(PathBuf),
    /// A pattern, and the deepest folder of it that has no wildcard.
    Glob {
        pattern: String,
        folder: PathBuf,
    },
}

impl FileSource {
    pub fn new(config_folder: &Path, typed: &str, defaults: UrlDefaults) -> Result<Self> {
        let typed = typed.trim();
        ensure!(!typed.is_empty(), "`file` is empty; name a file such as targets.yml");
        let is_wild = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']);
        let (start, path) = split_start(config_folder, Path::new(typed));
        let location = match path.ancestors().find(|ancestor| !is_wild(ancestor)) {
            Some(folder) if is_wild(path) => {
                let literal_start = Pattern::escape(&start.to_string_lossy());
                let pattern = Path::new(&literal_start).join(path).to_string_lossy().into_owned();
                Pattern::new(typed)
                    .with_context(|| format!("{typed:?} is not a pattern like targets/*.yml"))?;
                Location::Glob { pattern, folder: start.join(folder).join(".") }
            }
            _ => Location::One(start.join(path)),
        };
        Ok(Self { location, defaults, last_good: BTreeMap::new() })
    }

    /// A file that cannot be read keeps its last good targets, and holds up no other file.
    pub async fn read(&mut self) -> Result<Found> {
        let mut latest = self.read_once().await?;
        if latest.0.count() < self.count() {
            tokio::time::sleep(SAVING_TIME).await;
            latest = self.read_once().await?;
        }
        let error;
        (*self, error) = latest;
        let nothing_known = error.is_some() && self.last_good.is_empty();
        let targets = (!nothing_known)
            .then(|| self.last_good.values().flatten().cloned().map(FoundTarget::from).collect());
        Ok(Found { targets, error })
    }

    fn count(&self) -> usize {
        self.last_good.values().map(Vec::len).sum()
    }

    async fn read_once(&self) -> Result<(Self, Option<String>)> {
        let mut files = self.clone();
        tokio::task::spawn_blocking(move || {
            let paths = files.location.paths()?;
            files.last_good.retain(|path, _| paths.contains(path));
            let mut first_error = None;
            for path in paths {
                match read_file(&path, &files.defaults) {
                    Ok(targets) => drop(files.last_good.insert(path, targets)),
                    Err(error) => first_error = first_error.or(Some(format!("{error:#}"))),
                }
            }
            Ok((files, first_error))
        })
        .await?
    }
}

impl Location {
    fn paths(&self) -> Result<Vec<PathBuf>> {
        let (pattern, folder) = match self {
            Self::One(path) => return Ok(vec![path.clone()]),
            Self::Glob { pattern, folder } => (pattern, folder),
        };
        // A folder that is not mounted matches nothing too, but says nothing of the fleet.
        folder.read_dir().with_context(|| format!("cannot read the folder {}", folder.display()))?;
        // Editors leave `.a.yml.swp`, `.#a.yml` and `a.yml~` beside a file.
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let is_list = |path: &PathBuf| matches!(extension(path).as_str(), "json" | "yml" | "yaml");
        let matches = glob::glob_with(pattern, options)?.filter(|path| path.as_ref().map_or(true, is_list));
        let paths: Vec<PathBuf> = matches.take(MAX_FILES + 1).collect::<Result<_, _>>()?;
        ensure!(paths.len() <= MAX_FILES, "{pattern} matches more than the limit of {MAX_FILES} files");
        Ok(paths)
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn read_file(path: &Path, defaults: &UrlDefaults) -> Result<Vec<TargetUrl>> {
    let parse = if extension(path) == "json" { groups::from_json } else { groups::from_yaml };
    parse(&read_text_file(path)?, defaults).with_context(|| format!("cannot use {}", path.display()))
}
