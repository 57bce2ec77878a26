//! Checks that imports follow the table of modules in `docs/architecture.md`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::support::repository;

/// The modules that do I/O below `service`. The web code must go through `service` to reach them.
const CLOSED_TO_WEB: [&str; 10] =
    ["app", "alert", "collect", "demo", "discover", "net", "oidc", "remote", "store", "watch"];

/// The web code may use the plain types of `query` and `signal`, but not these, which read the history.
const READS_OF_THE_HISTORY: [&str; 4] = ["dyn History", "Table::read", "Export::start", "query::summary"];

/// Returns the modules of the table, from the top down.
fn documented_modules() -> Vec<String> {
    let manual = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let section = manual.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    section.lines().filter_map(|row| Some(row.strip_prefix("| `")?.split('`').next()?.to_owned())).collect()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Returns the top-level modules that the text names, as `crate::a` or as `crate::{a, b::C}`.
fn modules_named_in(text: &str) -> BTreeSet<String> {
    let first_word = |text: &str| {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap().to_owned()
    };
    let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut named = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        named.insert(first_word(path));
        let mut depth = 0;
        for (index, letter) in path.char_indices().take_while(|_| path.starts_with('{')) {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (0, _) => break,
                (1, '{' | ',') => named.extend([first_word(&path[index + 1..])]),
                _ => {}
            }
        }
    }
    named.remove("");
    named
}

#[test]
fn the_scanner_finds_each_form_of_import() {
    let text = "use crate::{a, b::{C, d}};\n// crate::e\nlet x = crate::f::g();";
    assert_eq!(Vec::from_iter(modules_named_in(text)), ["a", "b", "f"]);
}

#[test]
fn imports_point_down_the_table_of_modules() {
    let (backend, modules) = (repository().join("backend"), documented_modules());
    let place = |module: &str| modules.iter().position(|listed| listed == module);
    let mut faults = BTreeSet::new();
    for file in files_under(&backend) {
        let relative = file.strip_prefix(&backend).unwrap();
        let module = relative.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if matches!(module, "lib" | "main") {
            continue;
        }
        if place(module).is_none() {
            faults.insert(format!("`{module}` has no row in the table"));
        }
        for imported in modules_named_in(&std::fs::read_to_string(&file).unwrap()) {
            if place(&imported).zip(place(module)).is_some_and(|(theirs, ours)| theirs < ours) {
                faults.insert(format!("{} imports `{imported}`, which is above it", relative.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_web_code_does_not_reach_past_the_service() {
    let mut faults = Vec::new();
    for file in ["backend/web", "frontend/templates"]
        .iter()
        .flat_map(|folder| files_under(&repository().join(folder)))
    {
        let text = std::fs::read_to_string(&file).unwrap();
        let named = modules_named_in(&text);
        let closed = CLOSED_TO_WEB.iter().filter(|module| named.contains(**module));
        let reads = READS_OF_THE_HISTORY.iter().filter(|read| text.contains(**read));
        faults.extend(closed.chain(reads).map(|name| format!("{} uses `{name}`", file.display())));
    }
    for file in files_under(&repository().join("backend/service")) {
        let text = std::fs::read_to_string(&file).unwrap();
        let web_crates = ["axum::", "askama::"].into_iter().filter(|name| text.contains(name));
        faults.extend(web_crates.map(|name| format!("{} uses `{name}`", file.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
