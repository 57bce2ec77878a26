//! `docs/sources.md` says what the dialects do.

use inferscope::dialect::{
    self, MAX_BODY_BYTES, MAX_GPUS, MAX_JSON_BYTES, MAX_MODELS, MAX_SERIES, ReadOptions,
};
use inferscope::signal::{Role, Signal};

use crate::support::repository;

fn page() -> String {
    std::fs::read_to_string(repository().join("docs/sources.md")).unwrap()
}

fn table_of(role: Role) -> String {
    let dialects: Vec<_> = dialect::all()
        .into_iter()
        .filter(|(name, of)| *of == role && !dialect::signals_given(name).is_empty())
        .map(|(name, _)| name)
        .collect();
    let given: Vec<_> = dialects.iter().map(|name| dialect::signals_given(name)).collect();
    let mut table =
        format!("| Signal | {} |\n|---|{}\n", dialects.join(" | "), ":-:|".repeat(dialects.len()));
    for name in Signal::ALL.iter().map(|signal| signal.name()) {
        let marks: Vec<_> =
            given.iter().map(|signals| if signals.contains(name) { "✓" } else { "–" }).collect();
        if marks.contains(&"✓") {
            table += &format!("| `{name}` | {} |\n", marks.join(" | "));
        }
    }
    table
}

#[test]
fn the_tables_of_signals_are_true() {
    let tables = [Role::Replica, Role::Exporter].map(table_of);
    let page = page();
    assert!(
        tables.iter().all(|table| page.contains(&format!("\n\n{table}\n"))),
        "docs/sources.md should hold these tables:\n\n{}",
        tables.join("\n")
    );
}

#[test]
fn each_source_says_how_to_turn_it_on_and_how_it_was_tried() {
    let page = page();
    for (name, _) in dialect::all() {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{name}` |"))).expect(name);
        let tried = row.trim_end_matches('|').rsplit('|').next().unwrap().trim();
        assert!(["Live", "Saved replies", "Constructed"].iter().any(|way| tried.starts_with(way)), "{row}");
    }
}

#[test]
fn the_limits_and_examples_are_true() {
    let page = page().replace(",000", "000").replace(",024", "024");
    let limits = [MAX_BODY_BYTES >> 20, MAX_JSON_BYTES >> 20, MAX_SERIES, MAX_MODELS, MAX_GPUS];
    assert!(limits.iter().all(|limit| page.contains(&format!("| {limit} "))));
    let examples: Vec<_> =
        page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert_eq!(examples.len(), 3);
    for example in examples {
        let file: toml::Table = toml::from_str(example).unwrap();
        let options: ReadOptions = file["endpoint"][0]["target"][0].clone().try_into().unwrap();
        assert_ne!(options, ReadOptions::default());
    }
}
