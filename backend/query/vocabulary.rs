//! Every column, in the order of a CSV file. Scripts rely on these names, so none may change.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use super::column::Listed::{self, Always, InJson, Never, WhenMeasured};
use super::formula::{Figure, Formula};
use super::{Column, Group};
use crate::signal::{Kind, Label, Signal as S};
use crate::text::Unit;

const PERCENTILES: [(&str, f64); 3] = [("p50", 0.5), ("p95", 0.95), ("p99", 0.99)];

/// Signals whose parts each get a column, named with this prefix.
const PREFIXES: [(&str, S); 4] = [
    ("finished_", S::FinishReasons),
    ("failed_scrapes_", S::FailedScrapes),
    ("custom_", S::CustomCounter),
    ("custom_", S::CustomGauge),
];

static COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| {
    let mut list = List { columns: Vec::new(), listed: Always };
    list.health_and_latency();
    list.requests_and_tokens();
    list.load_and_cache();
    list.hardware();
    list.listed = WhenMeasured;
    list.extras();
    list.listed = WhenMeasured;
    list.efficiency();
    list.means(Unit::Number, &[S::LoadedModels]);
    list.counts(Unit::Count, &[S::ModelLoads, S::ModelEvictions]);
    list.means(Unit::Bytes, &[S::ModelMemoryBytes, S::ModelGpuMemoryBytes]);
    list.listed = Always;
    list.usage();
    list.columns
});

static BY_NAME: LazyLock<HashMap<&str, &Column>> =
    LazyLock::new(|| COLUMNS.iter().map(|column| (column.name(), column)).collect());

/// Every column with a fixed name.
pub fn columns() -> &'static [Column] {
    &COLUMNS
}

pub(super) fn find(name: &str) -> Option<Column> {
    BY_NAME.get(name.to_lowercase().as_str()).copied().cloned().or_else(|| part_column(name))
}

/// The columns of the finish reasons, scrape failures and custom series that the groups hold.
pub(super) fn part_columns(groups: &[Group]) -> Vec<Column> {
    let mut names = BTreeSet::new();
    for (prefix, signal) in PREFIXES {
        for (label, _) in groups.iter().flat_map(|group| group.parts(signal)) {
            names.insert(format!("{prefix}{label}"));
            if signal == S::CustomCounter {
                names.insert(format!("{prefix}{label}_per_s"));
            }
        }
    }
    names.iter().filter_map(|name| part_column(name)).collect()
}

fn part_column(name: &str) -> Option<Column> {
    let parts = || PREFIXES.iter().filter_map(|(prefix, signal)| Some((*signal, name.strip_prefix(prefix)?)));
    let plain = parts().map(|(signal, label)| {
        let figure = if signal.kind() == Kind::Counter { Figure::Count } else { Figure::Mean };
        Formula::Of(signal, Label::from(label), figure)
    });
    let rates = parts().filter(|(signal, _)| signal.kind() == Kind::Counter).filter_map(|(signal, label)| {
        Some(Formula::Of(signal, Label::from(label.strip_suffix("_per_s")?), Figure::PerSecond))
    });
    let unit = if name.ends_with("_per_s") { Unit::PerSecond } else { Unit::Number };
    Some(Column::new(name, unit, WhenMeasured, plain.chain(rates).reduce(Formula::or)?))
}

fn count(signal: S) -> Formula {
    Formula::of(signal, Figure::Count)
}

fn rate(signal: S) -> Formula {
    Formula::of(signal, Figure::PerSecond)
}

fn mean(signal: S) -> Formula {
    Formula::of(signal, Figure::Mean)
}

fn highest(signal: S) -> Formula {
    Formula::of(signal, Figure::Highest)
}

struct List {
    columns: Vec<Column>,
    /// When the columns that are added next are listed.
    listed: Listed,
}

impl List {
    fn health_and_latency(&mut self) {
        self.add("up", Unit::Ratio, mean(S::Up).or(mean(S::ExporterUp)));
        self.means(Unit::Count, &[S::Replicas]);
        self.counts(Unit::Count, &[S::Restarts]);
        self.distribution(&[S::Ttft], Unit::Seconds);
        self.distribution(&[S::Itl, S::ItlPerToken], Unit::Seconds);
        for signal in [S::Tpot, S::E2e, S::QueueTime] {
            self.distribution(&[signal], Unit::Seconds);
        }
    }

    fn requests_and_tokens(&mut self) {
        self.counts(Unit::Count, &[S::RequestsArrived, S::RequestsCompleted, S::Requests4xx, S::Requests5xx]);
        self.add("qps", Unit::PerSecond, rate(S::RequestsArrived));
        self.add("completed_per_s", Unit::PerSecond, rate(S::RequestsCompleted));

        let output_rate = Formula::OutputRate.or(mean(S::ReportedOutputTokensPerS));
        let reported_hit_ratio = count(S::ReportedCacheHits)
            .share_of(count(S::ReportedCacheQueries))
            .or(mean(S::ReportedCacheHitRatio));
        let hit_ratio =
            count(S::CachedTokens).share_of(count(S::PromptTokens)).or(reported_hit_ratio.clone());
        self.counts(Unit::Tokens, &[S::PromptTokens, S::CachedTokens, S::PrefillTokens, S::OutputTokens]);
        self.rates(Unit::TokensPerSecond, &[S::PromptTokens, S::CachedTokens, S::PrefillTokens]);
        self.add("output_tokens_per_s", Unit::TokensPerSecond, output_rate);
        self.add("cache_hit_ratio", Unit::Ratio, hit_ratio);
        self.counts(Unit::Tokens, &[S::CachedTokensDevice, S::CachedTokensHost, S::CachedTokensStorage]);

        self.means(Unit::TokensPerSecond, &[S::ReportedOutputTokensPerS]);
        self.add("reported_cache_hit_ratio", Unit::Ratio, reported_hit_ratio);
        self.means(Unit::Count, &[S::ReportedRetracted]);
        self.counts(Unit::Count, &TOOL_PARSES);
    }

    fn load_and_cache(&mut self) {
        self.means(Unit::Count, &[S::Running, S::Queued, S::Paused]);
        self.add("running_max", Unit::Count, highest(S::Running));
        self.add("queued_max", Unit::Count, highest(S::Queued));
        self.means(Unit::Count, &[S::ProvisionedConcurrency]);
        self.means(Unit::Ratio, &[S::IdleRatio, S::KvCacheUsage]);
        self.add("kv_cache_usage_max", Unit::Ratio, highest(S::KvCacheUsage));
        self.means(Unit::Tokens, &[S::KvCacheCapacityTokens]);
        self.means(Unit::Bytes, &[S::KvCacheBytes]);
        self.counts(Unit::Count, &[S::Preemptions, S::SpecDrafts]);
        self.counts(Unit::Tokens, &[S::SpecDraftTokens, S::SpecAcceptedTokens]);

        let accepted = || count(S::SpecAcceptedTokens);
        let per_step = accepted().per(count(S::SpecDrafts)).or(mean(S::ReportedSpecAcceptedPerStep));
        let ratio = accepted().share_of(count(S::SpecDraftTokens)).or(mean(S::ReportedSpecAcceptanceRatio));
        self.add("spec_accepted_per_step", Unit::Tokens, per_step);
        self.add("spec_acceptance_ratio", Unit::Ratio, ratio);
    }

    fn hardware(&mut self) {
        self.means(Unit::Ratio, &[S::CpuUsage]);
        self.add("cpu_cores", Unit::Cores, mean(S::CpuCores).or(rate(S::ProcessCpuSeconds)));
        self.means(Unit::Ratio, &[S::MemoryUsage]);
        self.add("memory_bytes", Unit::Bytes, mean(S::MemoryBytes).or(mean(S::ProcessMemoryBytes)));
        self.means(Unit::Ratio, &[S::GpuUtilization, S::GpuMemoryUsage]);
        self.means(Unit::Bytes, &[S::GpuMemoryBytes]);
        self.add("gpu_temperature_c", Unit::Celsius, mean(S::GpuTemperature));
        self.add("gpu_power_w", Unit::Watts, mean(S::GpuPower));
        self.add("gpu_clock_mhz", Unit::Megahertz, mean(S::GpuClock));
        self.add(
            "output_tokens_per_joule",
            Unit::TokensPerJoule,
            rate(S::OutputTokens).per(mean(S::GpuPower)),
        );
    }

    fn extras(&mut self) {
        for signal in [S::PrefillTime, S::DecodeTime] {
            self.distribution(&[signal], Unit::Seconds);
        }
        for signal in [S::PromptLength, S::UncachedPromptLength, S::OutputLength] {
            self.distribution(&[signal], Unit::Tokens);
        }
        self.counts(Unit::Count, &[S::RequestsCancelled, S::UntimedRequests]);
        self.means(Unit::Count, &[S::QueuedDeferred]);
        self.means(Unit::Ratio, &[S::ExporterUp, S::Asleep, S::MixedReplicas]);
        self.add("process_cpu_cores", Unit::Cores, rate(S::ProcessCpuSeconds));
        self.means(Unit::Bytes, &[S::ProcessMemoryBytes]);
        self.add("gpu_temperature_max_c", Unit::Celsius, highest(S::GpuTemperature));
        self.add("gpu_power_limit_w", Unit::Watts, mean(S::GpuPowerLimit));
        self.means(Unit::Ratio, &[S::GpuThrottledThermal, S::GpuThrottledHardware, S::GpuThrottledPowerCap]);
        self.counts(Unit::Count, &[S::GpuXidEvents, S::GpuEccCorrected, S::GpuEccUncorrected]);
        self.add("gpu_last_xid", Unit::Number, highest(S::GpuLastXid));
        self.means(Unit::Ratio, &[S::GpuRowRemapFailed, S::GpuUnhealthy]);
        self.counts(Unit::Count, &[S::ImpossibleReadings, S::RequestsRefused]);
        self.means(Unit::Count, &[S::FullestRankQueued]);
        self.means(Unit::Ratio, &[S::FullestRankKvCacheUsage]);
        self.distribution(&[S::KvTransferTime], Unit::Seconds);
        self.counts(Unit::Bytes, &[S::KvTransferBytes]);
        self.counts(Unit::Count, &[S::KvTransfersFailed, S::KvTransfersExpired]);

        // These repeat what other columns hold, in the form that a chart or a rule wants.
        self.listed = Never;
        self.distribution(&[S::ItlPerToken], Unit::Seconds);
        self.rates(Unit::PerSecond, &[S::Requests4xx, S::Requests5xx, S::RequestsCancelled, S::Preemptions]);
        self.rates(Unit::PerSecond, &TOOL_PARSES);
        self.rates(Unit::PerSecond, &[S::KvTransfersFailed, S::KvTransfersExpired]);
        self.rates(
            Unit::TokensPerSecond,
            &[S::CachedTokensDevice, S::CachedTokensHost, S::CachedTokensStorage],
        );
    }

    fn efficiency(&mut self) {
        self.means(Unit::Ratio, &[S::GpuTensorActivity, S::GpuMemoryActivity]);
        self.add("estimated_flops_per_gpu_per_s", Unit::Number, mean(S::EstimatedFlopsPerGpu));
        self.add("estimated_bytes_per_gpu_per_s", Unit::Bytes, mean(S::EstimatedBandwidthPerGpu));
    }

    fn usage(&mut self) {
        const HOURS_PER_MS: f64 = 1.0 / 3.6e6;
        const KWH_PER_MILLIJOULE: f64 = 1.0 / 3.6e9;
        self.add("replica_hours", Unit::Number, count(S::ReplicaMs).times(HOURS_PER_MS));
        self.add("gpu_hours", Unit::Number, count(S::GpuMs).times(HOURS_PER_MS));
        self.add("energy_kwh", Unit::Number, count(S::GpuEnergyMj).times(KWH_PER_MILLIJOULE));
        self.counts(Unit::Number, &[S::Cost, S::IdleCost]);
        let per_million = |tokens: Formula| count(S::Cost).per(tokens).times(1e6);
        self.add(
            "cost_per_million_tokens",
            Unit::Number,
            per_million(count(S::PromptTokens).plus(count(S::OutputTokens))),
        );
        self.add("cost_per_million_output_tokens", Unit::Number, per_million(count(S::OutputTokens)));
    }

    fn add(&mut self, name: &str, unit: Unit, formula: Formula) {
        self.columns.push(Column::new(name, unit, self.listed, formula));
    }

    fn counts(&mut self, unit: Unit, signals: &[S]) {
        signals.iter().for_each(|signal| self.add(signal.name(), unit, count(*signal)));
    }

    fn rates(&mut self, unit: Unit, signals: &[S]) {
        signals.iter().for_each(|signal| self.add(&format!("{}_per_s", signal.name()), unit, rate(*signal)));
    }

    fn means(&mut self, unit: Unit, signals: &[S]) {
        signals.iter().for_each(|signal| self.add(signal.name(), unit, mean(*signal)));
    }

    /// Adds the columns of the first signal. Any further signal is a fallback for it.
    fn distribution(&mut self, signals: &[S], unit: Unit) {
        let [first, fallbacks @ ..] = signals else { return };
        let (name, suffix) = (first.name(), if unit == Unit::Seconds { "s" } else { "tokens" });
        let of = |figure| {
            let first = Formula::of(*first, figure);
            fallbacks.iter().fold(first, |formula, signal| formula.or(Formula::of(*signal, figure)))
        };
        for (percentile, fraction) in PERCENTILES {
            self.add(&format!("{name}_{percentile}_{suffix}"), unit, of(Figure::Percentile(fraction)));
        }
        self.add(&format!("{name}_mean_{suffix}"), unit, of(Figure::Mean));
        self.add(&format!("{name}_count"), Unit::Count, of(Figure::Count));
        let listed = if self.listed == Always { InJson } else { Never };
        for (percentile, fraction) in PERCENTILES {
            for (side, figure) in [("low", Figure::LowBound(fraction)), ("high", Figure::HighBound(fraction))]
            {
                let name = format!("{name}_{percentile}_{side}_{suffix}");
                self.columns.push(Column::new(&name, unit, listed, of(figure)));
            }
        }
    }
}

const TOOL_PARSES: [S; 4] =
    [S::ToolParsesSuccessful, S::ToolParsesMalformed, S::ToolParsesUnrecognized, S::ToolParsesSkipped];
