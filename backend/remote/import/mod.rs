//! Imports an engine's past from a Prometheus or VictoriaMetrics that scraped it.

mod arguments;
mod progress;
mod scrapes;
mod selector;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

pub use arguments::ImportArguments;

use crate::collect::replay::{counted_time, forget_last_readings};
use crate::dialect::{ReadOptions, Tracker};
use crate::signal::{Append, Interval, Kind, Millis, Origin, Sink, TargetId, TimeRange, UnixMs};
use crate::store::{Store, TargetInfo};
use progress::{Done, Progress};
use scrapes::Instance;

/// The time whose samples are read, and stored, together. It grows while the pages are small.
const MIN_PAGE: Millis = Millis::minutes(10);
const MAX_PAGE: Millis = Millis::hours(6);
const SAMPLES_PER_PAGE: usize = 200_000;

/// No store holds anything older, and looking would take long.
const FURTHEST_BACK: Millis = Millis::days(3650);

#[derive(Clone, Copy, Debug, Default)]
pub struct Imported {
    pub instances: usize,
    /// The scrapes that no earlier import had stored.
    pub scrapes: u64,
    /// Whether some time was left out because inferscope scraped it itself.
    pub left_out_our_own: bool,
}

/// Each `instance` becomes a target of the endpoint.
pub async fn import(
    store: &Store,
    endpoint: &str,
    arguments: &ImportArguments,
    now: UnixMs,
) -> Result<Imported> {
    let (source, range) = arguments.resolve(now)?;
    let range = TimeRange::new(range.from.max(range.to - FURTHEST_BACK), range.to);
    let all =
        source.instances(range).await.with_context(|| format!("cannot read from {}", source.api.url))?;
    ensure!(
        !all.is_empty(),
        "between {} and {}, {} matches no engine or exporter that inferscope knows; check --from, and match a \
         whole job, such as '{{job=\"vllm\"}}'",
        range.from,
        range.to,
        source.selector,
    );
    let known = store.targets(store.ensure_endpoint(endpoint).await?.id).await?;
    let bar = ProgressBar::new(all.len() as u64 * range.length().0 as u64)
        .with_style(ProgressStyle::with_template("{wide_bar} {percent}% {msg} (about {eta} left)")?);
    let mut import = Import {
        store,
        endpoint,
        now,
        bar,
        outcome: Imported { instances: all.len(), ..Imported::default() },
    };
    for instance in &all {
        let ours = import.claim_around(&scraped_by_us(&known, instance, &all), range);
        import.instance(instance, range, &ours).await?;
    }
    import.bar.finish_and_clear();
    store.flush().await?;
    Ok(import.outcome)
}

/// Gives the scraped targets that may be this instance. One whose name is no instance's, as when it is
/// `localhost:8000` to us and `10.0.0.7:8000` to Prometheus, may be any that has no namesake.
fn scraped_by_us<'a>(known: &'a [TargetInfo], instance: &Instance, all: &[Instance]) -> Vec<&'a TargetInfo> {
    let alike = known.iter().filter(|target| {
        target.origin == Origin::Scraped && target.facts.dialect.as_ref() == Some(&instance.dialect)
    });
    let (namesakes, others): (Vec<_>, Vec<_>) = alike.partition(|target| target.name == instance.name);
    if !namesakes.is_empty() {
        return namesakes;
    }
    others.into_iter().filter(|target| all.iter().all(|other| other.name != target.name)).collect()
}

struct Import<'a> {
    store: &'a Store,
    endpoint: &'a str,
    now: UnixMs,
    bar: ProgressBar,
    outcome: Imported,
}

impl Import<'_> {
    /// Gives the times that these targets have counted or will count. A target that has ended loses its
    /// last readings if the import goes on past its end.
    fn claim_around(&mut self, scraped: &[&TargetInfo], range: TimeRange) -> Vec<TimeRange> {
        let mut ours = Vec::new();
        for target in scraped {
            let Some((first, last)) = target.first_seen.zip(target.last_seen) else { continue };
            let counted = counted_time(first, last, self.now);
            if range.to > counted.to {
                forget_last_readings(self.store, target.id);
            }
            ours.push(counted);
        }
        self.outcome.left_out_our_own |= ours.iter().any(|span| span.overlaps(range));
        ours
    }

    async fn instance(
        &mut self,
        instance: &Instance<'_>,
        range: TimeRange,
        ours: &[TimeRange],
    ) -> Result<()> {
        let (name, finished) = (&instance.name, self.bar.position() + range.length().0 as u64);
        self.bar.set_message(format!("{name:?}"));
        let stored =
            self.store.register(self.endpoint, &format!("instance {name}"), name, Origin::Imported).await?;
        let mut progress = Progress::read(stored.checkpoint.as_deref());
        for gap in progress.gaps(instance.held_within(range).await?, ours) {
            let tracker =
                Tracker::new(ReadOptions::default(), progress.continued_by(gap), stored.facts.clone());
            self.fill(instance, stored.target, tracker, &mut progress, gap).await?;
        }
        self.store.retire(stored.target, self.now);
        self.bar.set_position(finished);
        Ok(())
    }

    /// Each page is stored with the progress that it makes, so an import can be stopped at any time.
    async fn fill(
        &mut self,
        instance: &Instance<'_>,
        target: TargetId,
        mut tracker: Tracker,
        progress: &mut Progress,
        gap: TimeRange,
    ) -> Result<()> {
        let mut began = progress.continued_by(gap).map(|_| gap.from - Millis(1));
        let (mut from, mut width) = (gap.from, MIN_PAGE);
        while from < gap.to {
            let page = TimeRange::new(from, (from + width).min(gap.to));
            let mut append = Append { target, intervals: Vec::new(), checkpoint: None, facts: None };
            let (scrapes, mut run) = (instance.scrapes(page, self.now).await?, None);
            for scrape in &scrapes {
                // Time counts as imported only from a baseline on, and a failed scrape is not a baseline.
                if began.is_none() && scrape.samples == 0 {
                    continue;
                }
                let mut observation = scrape.show_to(&mut tracker);
                if progress.holds(scrape.at) {
                    observation.intervals.iter_mut().for_each(drop_gauges);
                } else {
                    self.outcome.scrapes += 1;
                }
                append.intervals.extend(observation.intervals);
                append.facts = observation.facts.or(append.facts);
                run = Some((*began.get_or_insert(scrape.at), scrape.at));
            }
            if let Some((first, last)) = run {
                progress.add(Done { first, last, tracker: tracker.checkpoint() });
                self.store.append(Append { checkpoint: Some(progress.write()?), ..append });
                self.store.flush().await?;
            }
            self.bar.inc(page.length().0 as u64);
            (from, width) = (page.to, next_width(width, scrapes.iter().map(|scrape| scrape.samples).sum()));
        }
        Ok(())
    }
}

fn next_width(width: Millis, samples: usize) -> Millis {
    let wanted = if samples < SAMPLES_PER_PAGE / 2 { width * 2 } else { Millis(width.0 / 2) };
    wanted.clamp(MIN_PAGE, MAX_PAGE)
}

/// The baseline of an earlier import stored its gauges, but not the increases that lead up to it.
fn drop_gauges(interval: &mut Interval) {
    interval.values.retain(|(key, _)| interval.replaces || key.signal.kind() != Kind::Gauge);
}
