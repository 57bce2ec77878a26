//! Reads all that some panels need, in as few reads as possible.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::chart::{AvailableSignals, Form, Panel};
use crate::query::Table;
use crate::signal::{GpuFacts, Millis, Role, Signal, Split};
use crate::web::WebResult;
use crate::web::pages::scope::Scope;
use crate::web::pages::sorting::natural_order;
use crate::web::pages::view::EarlierPeriod;
use crate::web::pages::{Tab, banners};

/// With more GPUs than this, a line for each is read only for a panel that is opened large. This keeps
/// a fleet's overview as cheap as one replica's.
const MAX_GPUS_IN_OVERVIEW: usize = 64;
/// With more GPUs than this, even a large panel shows them together.
pub const MAX_GPUS_IN_LARGE_PANEL: usize = 512;

/// The shading of restarts, and the reason why a panel is empty, are worked out from these.
const ALWAYS: [Signal; 4] = [Signal::Up, Signal::Restarts, Signal::RequestsCompleted, Signal::OutputTokens];

pub struct Tables {
    pub whole: Table,
    pub earlier: Option<(EarlierPeriod, Table)>,
    /// A group for each replica or model.
    pub split: Option<Table>,
    /// A group for each GPU, whose key is the GPU's label.
    pub gpus: Option<Table>,
    pub gpu_count: usize,
}

impl Tables {
    pub async fn read(
        scope: &Scope<'_>,
        available: &AvailableSignals,
        panels: &[&Panel],
        also: &[Signal],
    ) -> WebResult<Self> {
        let needed_by = |is_for: fn(&Panel) -> bool, more: &[Signal]| -> Vec<Signal> {
            let panels = panels.iter().filter(|panel| is_for(panel) && panel.is_available(available));
            let needed = panels.flat_map(|panel| panel.signals()).chain(more.iter().copied());
            needed.collect::<BTreeSet<Signal>>().into_iter().collect()
        };
        let all = needed_by(|_| true, &[&ALWAYS, &banners::SIGNALS[..], also].concat());
        let of_gpus = needed_by(|panel| panel.form == Form::PerGpu, &[]);
        let labels = gpu_labels(scope);
        let max_gpus = if panels.len() == 1 { MAX_GPUS_IN_LARGE_PANEL } else { MAX_GPUS_IN_OVERVIEW };
        let wants_gpus = (2..=max_gpus).contains(&labels.len());

        let read_if = async |wanted: bool, signals: &[Signal], by: Option<Split>, ago: Millis| {
            if wanted && !signals.is_empty() {
                scope.read(signals, by, ago).await.map(Some)
            } else {
                Ok(None)
            }
        };
        // Under a link with a range there is no comparison, because the other period lies outside it.
        let comparison =
            scope.view.compare.filter(|_| scope.context.limit.is_none() && scope.tab == Tab::Activity);
        let ago = comparison.map(|comparison| comparison.shift(scope.range(), scope.query.step));
        let by = if scope.tab == Tab::Replicas {
            Some(Split::Replica)
        } else {
            scope.query.by.filter(|&by| by != Split::Gpu)
        };
        let of_each = if scope.tab == Tab::Replicas { also } else { &[] };
        let of_split = needed_by(|panel| panel.form != Form::PerGpu, &[&[Signal::Up], of_each].concat());
        let (mut whole, earlier, split, mut gpus) = tokio::try_join!(
            scope.read(&all, None, Millis::ZERO),
            read_if(ago.is_some(), &all, None, ago.unwrap_or_default()),
            read_if(by.is_some(), &of_split, by, Millis::ZERO),
            read_if(wants_gpus, &of_gpus, Some(Split::Gpu), Millis::ZERO),
        )?;
        // The page's banners come from the whole table, so it also carries what the split has to say.
        for warning in split.iter().flat_map(|table| &table.warnings) {
            if !whole.warnings.contains(warning) {
                whole.warnings.push(warning.clone());
            }
        }
        if let Some(Table { groups, .. }) = &mut gpus {
            for (number, group) in (1..).zip(groups.iter_mut()) {
                group.key =
                    labels.get(group.key.as_str()).cloned().unwrap_or_else(|| format!("Other GPU {number}"));
            }
            groups.sort_by_cached_key(|group| natural_order(&group.key));
        }
        Ok(Self { whole, earlier: comparison.zip(earlier), split, gpus, gpu_count: labels.len() })
    }
}

/// Returns the label of each GPU by its `part`. It is `GPU 0` on one machine, and `node-a · GPU 0` on several.
fn gpu_labels<'a>(scope: &'a Scope<'_>) -> HashMap<&'a str, String> {
    let mut gpus: BTreeMap<&str, (&str, &GpuFacts)> = BTreeMap::new();
    for target in scope.targets() {
        for (part, gpu) in &target.facts.gpus {
            let place = match target.facts.role {
                Role::ThisHost => "this host",
                _ if gpu.host.is_empty() => &target.name,
                _ => &gpu.host,
            };
            gpus.entry(part).or_insert((place, gpu));
        }
    }
    let is_one_machine = gpus.values().map(|(place, _)| place).collect::<BTreeSet<_>>().len() == 1;
    let mut uses: HashMap<String, usize> = HashMap::new();
    let label = |(part, (place, gpu)): (&'a str, (&str, &GpuFacts))| {
        let label = if is_one_machine { gpu.label.clone() } else { format!("{place} · {}", gpu.label) };
        let uses = uses.entry(label.clone()).and_modify(|uses| *uses += 1).or_insert(1);
        (part, if *uses == 1 { label } else { format!("{label} ({uses})") })
    };
    gpus.into_iter().map(label).collect()
}
