//! The export dialog. It is a page of its own, which the Activity view's script shows in a dialog.

use std::collections::BTreeSet;

use askama::Template;
use axum::response::Html;

use super::Layout;
use super::view::View;
use crate::chart::has_column;
use crate::query::{self, DEFAULT_STEPS, Format, Params};
use crate::service::export_preview::ExportPreview;
use crate::signal::Millis;
use crate::text::counted;
use crate::web::{Endpoint, WebResult, render};

const STEPS: [&str; 8] = ["5s", "10s", "30s", "1m", "5m", "10m", "1h", "1d"];

#[derive(Template)]
#[template(path = "export.html")]
struct ExportPage {
    layout: Layout,
    name: String,
    back: String,
    own_href: String,
    csv_href: String,
    range: String,
    /// The range and the filters, which the form carries along.
    carried: View,
    selects: [Select; 3],
    columns: Vec<Choice>,
    ticked: usize,
    /// How many rows there will be, or why there would be too many.
    rows: Result<String, String>,
    /// Says which of the chosen columns the chosen split cannot fill.
    warning: Option<String>,
    is_empty: bool,
    curl: String,
}

struct Select {
    label: &'static str,
    key: &'static str,
    choices: Vec<Choice>,
}

struct Choice {
    value: String,
    label: String,
    chosen: bool,
}

pub async fn page(
    layout: Layout,
    endpoint: Endpoint,
    typed: View,
    params: Params,
) -> WebResult<Html<String>> {
    let (query, context) =
        endpoint.resolve(&Params { tz: Some(layout.zone_name().to_owned()), ..params }).await?;
    let carried = typed.range_and_filters().during(query.range);
    let view = View { step: typed.step, by: typed.by, ..carried.in_zone(layout.zone_name()) };
    let ticked: Vec<&str> = query.fields.iter().flatten().map(|field| field.name()).collect();
    let columns = column_choices(&endpoint, &ticked).await?;
    let names: Vec<&str> =
        columns.iter().filter(|column| column.chosen).map(|column| column.value.as_str()).collect();

    let ExportPreview { groups, empty_columns } = endpoint.export_preview(&query).await?;
    let empty: Vec<&str> = empty_columns.iter().map(|column| column.name()).collect();
    let split = view.by.as_deref().unwrap_or_default().replace("gpu", "GPU");
    let warning = match empty.len() {
        _ if groups == 0 => Some(format!(
            "None of these columns is measured by {split} in this range, so the file would be empty. Choose other columns or another split."
        )),
        0 => None,
        _ => Some(format!(
            "These columns are not measured by {split}, so they would be empty: {}.",
            empty.join(", ")
        )),
    };
    let rows = counted(query.step_count().saturating_mul(groups as u64), "row");
    let csv_path = format!("{}/export.csv", endpoint.api_path());
    render(&ExportPage {
        name: endpoint.name.clone(),
        back: layout.link(&format!("{}{carried}", endpoint.path())),
        own_href: layout.link(&format!("{}/export", endpoint.path())),
        csv_href: layout.link(&csv_path),
        range: layout.range(query.range),
        selects: selects(&layout, &view, query.clone().in_round_steps(DEFAULT_STEPS, &context).step),
        ticked: names.len(),
        warning,
        is_empty: groups == 0,
        rows: Format::Csv.check_rows(&query, groups).map(|()| rows).map_err(|problem| problem.to_string()),
        curl: curl(&layout, &format!("{csv_path}{view}"), &names),
        carried,
        columns,
        layout,
    })
}

/// The columns that the endpoint's sources can fill.
async fn column_choices(endpoint: &Endpoint, ticked: &[&str]) -> WebResult<Vec<Choice>> {
    let targets = endpoint.targets().await?;
    let available = targets.iter().flat_map(|target| &target.facts.signals).copied().collect();
    let custom: BTreeSet<&String> =
        targets.iter().flat_map(|target| target.facts.custom_units.keys()).collect();
    let fixed = query::columns()
        .iter()
        .filter(|column| has_column(&available, column))
        .map(|column| column.name().to_owned());
    let is_bound = |name: &String| name.contains("_low_") || name.contains("_high_");
    let names =
        fixed.filter(|name| !is_bound(name)).chain(custom.into_iter().map(|name| format!("custom_{name}")));
    Ok(names
        .map(|name| Choice { chosen: ticked.contains(&name.as_str()), label: name.clone(), value: name })
        .collect())
}

fn selects(layout: &Layout, view: &View, automatic: Millis) -> [Select; 3] {
    let choices = |current: &Option<String>, offered: Vec<(&str, &str)>| {
        let current = current.as_deref().unwrap_or_default();
        let mut seen = BTreeSet::new();
        let all = offered.into_iter().chain([(current, current)]).filter(|(value, _)| seen.insert(*value));
        all.map(|(value, label)| Choice {
            value: value.to_owned(),
            label: label.to_owned(),
            chosen: value == current,
        })
        .collect()
    };
    let automatic = format!("Automatic ({automatic})");
    let steps = [("", automatic.as_str())].into_iter().chain(STEPS.map(|step| (step, step)));
    let splits = vec![
        ("", "None"),
        ("replica", "By replica"),
        ("model", "By model"),
        ("role", "By role"),
        ("gpu", "By GPU"),
    ];
    let zones = [layout.own_zone_name(), "UTC"].map(|zone| (zone, zone));
    [
        Select { label: "Step", key: "step", choices: choices(&view.step, steps.collect()) },
        Select { label: "Split", key: "by", choices: choices(&view.by, splits) },
        Select { label: "Time zone", key: "tz", choices: choices(&view.tz, zones.to_vec()) },
    ]
}

/// The address is percent-encoded, so it holds no quote that could end the layout's.
fn curl(layout: &Layout, path: &str, columns: &[&str]) -> String {
    let encoded = |name: &&str| url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>();
    let columns = if columns.is_empty() {
        String::new()
    } else {
        format!("&columns={}", columns.iter().map(encoded).collect::<Vec<_>>().join(","))
    };
    let token = if layout.viewer.user_name().is_some() {
        " -H \"Authorization: Bearer $INFERSCOPE_TOKEN\""
    } else {
        ""
    };
    format!(
        "curl -fsS{token} -o export.csv '{}{columns}'",
        layout.viewer.absolute_link(path).replace('\'', "%27")
    )
}
