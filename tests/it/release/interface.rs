//! Snapshots of what scripts are written against. A line may be added to one; a line that changes
//! or goes is a break.

use std::fmt::Write;

use clap::CommandFactory;
use inferscope::cli::Cli;

use crate::support::{Server, recording_path, run_err, run_ok};

/// Every command with its path, such as `inferscope user add`.
fn commands(path: String, command: &clap::Command) -> Vec<(String, clap::Command)> {
    let below = command.get_subcommands().filter(|below| below.get_name() != "help");
    let below: Vec<_> =
        below.flat_map(|below| commands(format!("{path} {}", below.get_name()), below)).collect();
    [vec![(path, command.clone())], below].concat()
}

fn all_commands() -> Vec<(String, clap::Command)> {
    let mut root = Cli::command();
    root.build();
    commands("inferscope".to_owned(), &root)
}

fn own_arguments(command: &clap::Command) -> impl Iterator<Item = &clap::Arg> {
    command.get_arguments().filter(|argument| !matches!(argument.get_long(), Some("help" | "version")))
}

#[test]
fn commands_and_flags() {
    let mut listing = String::new();
    for (path, command) in all_commands() {
        writeln!(listing, "{path}").unwrap();
        for argument in own_arguments(&command) {
            let variable = argument.get_env().map(|name| format!(" ${}", name.display()));
            let default =
                argument.get_default_values().first().map(|value| format!(" = {}", value.display()));
            writeln!(listing, "  {argument}{}{}", variable.unwrap_or_default(), default.unwrap_or_default())
                .unwrap();
        }
    }
    insta::assert_snapshot!(listing);
}

#[test]
fn every_flag_has_its_variable_and_every_help_an_example() {
    let data = tempfile::tempdir().unwrap();
    for (path, command) in all_commands() {
        for argument in own_arguments(&command) {
            let expected = argument
                .get_long()
                .map(|flag| format!("INFERSCOPE_{}", flag.to_uppercase().replace('-', "_")));
            assert_eq!(argument.get_env().and_then(|name| name.to_str()), expected.as_deref(), "{path}");
        }
        let words: Vec<_> = path.split(' ').skip(1).chain(["--help"]).collect();
        let help = run_ok(data.path(), &words);
        assert!(help.split_once("Example").is_some_and(|(_, examples)| examples.contains(&path)), "{path}");
    }
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(run_ok(data.path(), &["completions", shell]).contains("base-path"), "{shell}");
    }
}

/// The keys of a table, as the binary lists them when it meets one that it does not know.
fn keys_of(headers: &str) -> Vec<String> {
    let data = tempfile::tempdir().unwrap();
    let path = data.path().join("inferscope.toml");
    std::fs::write(&path, format!("{headers}\nno_such_key = 1")).unwrap();
    let message = run_err(data.path(), &["serve", "--listen", "0", "--config", path.to_str().unwrap()]);
    let known = message.split_once("`no_such_key`, expected").map_or("", |(_, known)| known);
    known.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn config_keys() {
    let target = "[[endpoint]]\n[[endpoint.target]]";
    let mut tables = ["", "[[endpoint]]", target].map(str::to_owned).to_vec();
    let of_target = ["[endpoint.target.select]", "[[endpoint.target.series]]", "[[endpoint.target.map]]"];
    tables.extend(of_target.map(|header| format!("{target}\n{header}")));
    tables.extend(
        ["[retention]", "[web]", "[store]", "[[objectives]]", "[alerts]", "[incidents]"].map(str::to_owned),
    );
    tables.extend(["[kubernetes]", "[oidc]"].map(str::to_owned));
    tables.extend(keys_of("[alerts]").iter().map(|key| format!("[[alerts.{key}]]")));
    tables.extend(keys_of("[incidents]").iter().map(|key| format!("[incidents.{key}]")));

    let mut listing = String::new();
    for headers in tables {
        let keys = keys_of(&headers);
        if !keys.is_empty() {
            writeln!(listing, "{}\n  {}", headers.lines().last().unwrap_or("(top)"), keys.join("\n  "))
                .unwrap();
        }
    }
    // These share a table with a target's keys, where the error lists none.
    let discovery = toml::from_str::<inferscope::discover::Keys>("no_such_key = 1").unwrap_err();
    let keys: Vec<_> = discovery.message().split('`').skip(3).step_by(2).collect();
    writeln!(listing, "[[endpoint.discover]]\n  {}", keys.join("\n  ")).unwrap();
    insta::assert_snapshot!(listing);
}

#[test]
fn csv_columns() {
    let data = tempfile::tempdir().unwrap();
    run_ok(data.path(), &["import", "e", &recording_path("vllm-speculative")]);
    let csv = run_ok(data.path(), &["export", "e"]);
    let by_default: Vec<_> = csv.lines().next().unwrap().split(',').collect();
    let all = inferscope::query::columns();
    let when_named: Vec<_> =
        all.iter().map(|column| column.name()).filter(|name| !by_default.contains(name)).collect();
    insta::assert_snapshot!(format!("{}\n\nOthers:\n{}", by_default.join("\n"), when_named.join("\n")));
}

#[tokio::test]
async fn openapi() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::start(data.path(), &["serve"]);
    let mut description = server.json("/api/v1/openapi.json").await;
    assert_eq!(description["info"]["version"].take(), env!("CARGO_PKG_VERSION"));
    assert_eq!(description["servers"][0]["url"].take(), server.url);
    insta::assert_snapshot!(serde_json::to_string_pretty(&description).unwrap());
}
