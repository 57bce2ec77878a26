//! Replica time, GPU time and their cost.
//!
//! Times are measured as scrapes are stored. Costs are never stored: each read multiplies the times by
//! the prices, so a price can be set or corrected for any part of the past.

mod gateway;
mod meter;
mod prices;
mod totals;
mod unmetered;

use anyhow::Result;

pub(super) use meter::Meter;
pub use totals::CellTotals;

use super::Store;
use crate::signal::{Frame, Group, Millis, Read, Signal, Split, TimeRange, UnixMs};
use crate::usage::{Costs, Tariff, Usage, omissions};

const TIMES: [Signal; 3] = [Signal::ReplicaMs, Signal::IdleMs, Signal::GpuMs];

const COARSE_IDLE: &str = "Part of this range was stored before idle time was measured. There, the idle cost \
                           covers only the whole minutes or hours in which nothing happened.";

/// A frame that also holds the times that were not stored with the scrapes.
struct FrameWithTimes {
    frame: Frame,
    /// Some of the idle time comes from coarse rows.
    idle_is_coarse: bool,
}

impl Store {
    /// Answers any read, including one for times that were not stored and for costs.
    pub(super) async fn read_with_usage(&self, read: &Read) -> Result<Frame> {
        let FrameWithTimes { mut frame, idle_is_coarse } = self.read_with_times(read).await?;
        if read.signals.iter().any(|signal| signal.is_cost())
            && let Some(tariff) = self.tariff(read.endpoint).await?
        {
            self.add_costs(&mut frame, read, &tariff).await?;
            frame.warnings.extend(idle_is_coarse.then(|| COARSE_IDLE.to_owned()));
        }
        Ok(frame)
    }

    async fn read_with_times(&self, read: &Read) -> Result<FrameWithTimes> {
        let mut frame = self.read_frame(read).await?;
        if read.signals.iter().any(|signal| signal.is_metered())
            && let Some(unmetered) = self.read_unmetered(read).await?
        {
            unmetered.frame.groups.into_iter().for_each(|group| merge_group(&mut frame, group));
            return Ok(FrameWithTimes { frame, idle_is_coarse: unmetered.is_coarse });
        }
        Ok(FrameWithTimes { frame, idle_is_coarse: false })
    }

    async fn add_costs(&self, frame: &mut Frame, read: &Read, tariff: &Tariff) -> Result<()> {
        let Some(extent) = self.read_extent(read.endpoint).await? else { return Ok(()) };
        let stored = TimeRange::new(extent.oldest, extent.newest + Millis(1));
        let groups = async |edges: &[UnixMs], by, signals: &[Signal]| {
            let whole = Read { by, ..Read::new(read.endpoint, edges.to_vec(), signals.to_vec()) };
            self.read_with_times(&whole).await.map(|read| read.frame.groups)
        };

        let cells = tariff.cells(&read.edges, stored);
        let is_whole = read.by.is_none() && read.replica.is_none() && read.model.is_none();
        let has_times =
            is_whole && cells == read.edges && TIMES.iter().all(|time| read.signals.contains(time));
        let endpoint = match has_times {
            true => frame.groups.first().map(times_of).unwrap_or_default(),
            false => groups(&cells, None, &TIMES).await?.pop().unwrap_or_default(),
        };
        let gpus = match tariff.shared_gpus.is_empty() {
            true => Vec::new(),
            false => groups(&cells, Some(Split::Gpu), &[Signal::GpuMs]).await?,
        };
        let costs = tariff.costs(&cells, Usage(&endpoint), &gpus);
        frame.warnings.extend(omissions(tariff, &cells, stored, Usage(&endpoint), &costs).map(str::to_owned));
        if is_whole {
            if let Some(group) = frame.groups.first_mut() {
                costs.in_steps(&cells, &read.edges).add_to(group, &read.signals);
            }
            return Ok(());
        }

        // A replica, model or GPU gets its share of the endpoint's cost, for each step and price.
        let mut edges = read.edges.clone();
        edges.extend(tariff.prices.starts().filter(|start| cells.binary_search(start).is_ok()));
        edges.sort_unstable();
        edges.dedup();
        let costs = costs.in_steps(&cells, &edges);
        let endpoint = if edges == cells {
            endpoint
        } else {
            groups(&edges, None, &TIMES).await?.pop().unwrap_or_default()
        };
        let parts = Read { edges: edges.clone(), signals: TIMES.to_vec(), ..read.clone() };
        let parts = self.read_with_times(&parts).await?.frame;
        let is_by_gpu = read.by == Some(Split::Gpu);
        let models = match !is_by_gpu && (read.by == Some(Split::Model) || read.model.is_some()) {
            true => {
                groups(
                    &edges,
                    Some(Split::Model),
                    &[Signal::ReplicaMs, Signal::PromptTokens, Signal::OutputTokens],
                )
                .await?
            }
            false => Vec::new(),
        };
        for part in parts.groups {
            let model = read.model.as_deref().unwrap_or(&part.key);
            let correction = |step| Costs::model_correction(model, &models, Usage(&endpoint), step);
            let time = if is_by_gpu { Signal::GpuMs } else { Signal::ReplicaMs };
            let ours = costs.part_of(time, Usage(&part), Usage(&endpoint), correction);
            let mut priced = Group { key: part.key.clone(), ..Group::default() };
            ours.in_steps(&edges, &read.edges).add_to(&mut priced, &read.signals);
            merge_group(frame, priced);
        }
        Ok(())
    }
}

/// A copy of the group that holds only `TIMES`.
fn times_of(group: &Group) -> Group {
    let times = group.series.iter().filter(|((signal, _), _)| TIMES.contains(signal));
    Group { series: times.map(|(key, steps)| (key.clone(), steps.clone())).collect(), ..Group::default() }
}

/// Adds a group's values to the frame's group of the same key, step by step.
fn merge_group(frame: &mut Frame, more: Group) {
    let place = match frame.groups.binary_search_by(|group| group.key.cmp(&more.key)) {
        Ok(place) => place,
        Err(_) if more.series.is_empty() => return,
        Err(place) => return frame.groups.insert(place, more),
    };
    for (series, steps) in more.series {
        let ours = frame.groups[place].series.entry(series).or_insert_with(|| vec![None; steps.len()]);
        for (ours, more) in ours.iter_mut().zip(steps) {
            match (ours.as_mut(), more) {
                (Some(ours), Some(more)) => ours.merge(&more),
                (None, more) => *ours = more,
                (Some(_), None) => {}
            }
        }
    }
}
