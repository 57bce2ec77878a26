//! Reading an endpoint's load tests, and keeping their traffic out of what is judged.

use std::collections::BTreeSet;

use anyhow::Context;

use super::{EndpointReader, ServiceError, ServiceResult};
use crate::load_test::{Run, Workload};
use crate::query::{Query, Table};
use crate::signal::{History, Millis, Read, Signal, TimeRange, UnixMs};
use crate::store::load_tests::StoredLoadTest;

/// A list holds this many of the newest runs. Older ones can still be read by their id.
pub const MAX_LISTED_RUNS: u32 = 100;

impl EndpointReader {
    /// Returns the newest runs that lie wholly inside the caller's range, newest first.
    pub async fn load_tests(&self) -> ServiceResult<Vec<Run>> {
        let range = self.clamp(TimeRange::new(UnixMs(i64::MIN), UnixMs(i64::MAX)));
        let stored = self.app().store.load_tests(self.id, range, MAX_LISTED_RUNS).await?;
        stored.iter().map(|stored| self.visible_run(stored)).collect()
    }

    pub async fn load_test(&self, id: i64) -> ServiceResult<Run> {
        let stored = self.app().store.load_test(self.id, id).await?;
        match stored.filter(|stored| self.clamp(stored.period()) == stored.period()) {
            Some(stored) => self.visible_run(&stored),
            None => Err(ServiceError::NotFound(format!(
                "this endpoint has no load test {id}; list its load tests for their ids"
            ))),
        }
    }

    /// Reads the range with the time of load tests left empty, except for whether the replicas were up.
    /// Its steps are no longer than `step` and may differ in length, so it is only good for totals.
    pub(super) async fn table_without_load_tests(
        &self,
        range: TimeRange,
        step: Millis,
        signals: &[Signal],
    ) -> ServiceResult<Table> {
        // A test's last requests are counted by the scrape that follows it.
        let scrape_interval =
            self.context().await?.extent.map_or(Millis::ZERO, |extent| extent.scrape_interval);
        let mut periods =
            self.load_test_periods(TimeRange::new(range.from - scrape_interval, range.to)).await?;
        if periods.is_empty() {
            return self.table(&Query::new(range, step), signals).await;
        }
        periods.iter_mut().for_each(|period| period.to = period.to + scrape_interval);
        let usual =
            (1..).map(|count| range.from.floor(step) + step * count).take_while(|edge| *edge < range.to);
        let of_tests =
            periods.iter().flat_map(|period| [period.from, period.to]).filter(|edge| range.contains(*edge));
        let edges: BTreeSet<UnixMs> = usual.chain(of_tests).chain([range.from, range.to]).collect();
        let edges: Vec<UnixMs> = edges.into_iter().collect();

        let read = Read::new(self.id, edges, signals.to_vec());
        let mut frame = self.history().read(&read).await?;
        frame.groups.resize_with(1, Default::default);
        for (_, values) in frame.groups[0].series.iter_mut().filter(|((signal, _), _)| *signal != Signal::Up)
        {
            let is_tested = |start: &UnixMs| periods.iter().any(|period| period.contains(*start));
            values
                .iter_mut()
                .zip(&read.edges)
                .filter(|(_, start)| is_tested(start))
                .for_each(|(value, _)| *value = None);
        }
        Ok(Table::from_frame(read.edges, step, frame))
    }

    /// Returns the mean lengths and the cached share of the requests in the day before `end`, without
    /// those of load tests. It is `None` if the day shows no lengths.
    pub(super) async fn recent_workload(&self, end: UnixMs) -> ServiceResult<Option<Workload>> {
        use Signal::{
            CachedTokens, OutputLength, OutputTokens, PromptLength, PromptTokens, RequestsCompleted,
        };
        let signals =
            [RequestsCompleted, PromptTokens, CachedTokens, OutputTokens, PromptLength, OutputLength];
        let day = self
            .table_without_load_tests(
                self.range_before(end, Millis::DAY, Millis::MINUTE),
                Millis::DAY,
                &signals,
            )
            .await?;
        let whole = |signal| day.groups.first()?.raw_overall(signal);
        let total = |signal| Some(whole(signal)?.as_counter()?.increase).filter(|total| *total > 0.0);
        let ratio = |part, of| Some(total(part)? / total(of)?);
        let mean_length = |lengths, tokens| {
            whole(lengths)
                .and_then(|value| value.as_histogram()?.mean())
                .or_else(|| ratio(tokens, RequestsCompleted))
        };
        let lengths = mean_length(PromptLength, PromptTokens).zip(mean_length(OutputLength, OutputTokens));
        Ok(lengths.map(|(prompt, output)| {
            Workload::like(prompt, output, ratio(CachedTokens, PromptTokens).unwrap_or(0.0))
        }))
    }

    /// Returns the times in the range in which load tests sent traffic, oldest first.
    pub async fn load_test_periods(&self, range: TimeRange) -> ServiceResult<Vec<TimeRange>> {
        let periods = self.app().store.load_test_periods(self.id, self.clamp(range)).await?;
        Ok(periods.into_iter().map(|period| self.clamp(period)).collect())
    }

    fn visible_run(&self, stored: &StoredLoadTest) -> ServiceResult<Run> {
        let mut run: Run = serde_json::from_str(&stored.run).context("a stored load test cannot be read")?;
        run.id = Some(stored.id);
        if run.is_running() && !stored.is_running {
            run.interrupt(stored.period().to);
        }
        if self.is_shared() {
            // An engine's settings can hold paths.
            run.engine.settings.clear();
        }
        // These can hold words of the engine's, or of the admin's who started the run.
        let texts = [&mut run.summary].into_iter().chain(&mut run.stopped).chain(&mut run.model);
        for text in texts.chain(&mut run.warnings) {
            *text = self.mask.text(text);
        }
        Ok(run)
    }
}
