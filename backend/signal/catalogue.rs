//! Every signal: its stored name, its kind, and how replicas combine.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Count,
    Level,
    Distribution,
}

/// How the values of different replicas, models or GPUs become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Across {
    Add,
    Average,
    Highest,
}

/// What a series' `part` label names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Nothing: the label is empty.
    Whole,
    /// A GPU or a slice of one. Two targets that report the same one are reporting one thing.
    Gpu,
    /// A quantity of its own, such as a finish reason. Such parts never combine with each other.
    Name,
}

macro_rules! catalogue {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $kind:ident, $across:ident, $part:ident;)*) => {
        /// One measured quantity, with one meaning across dialects, in base units.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Signal {
            $($(#[$doc])* $variant,)*
        }

        impl Signal {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name it is stored under, which must never change.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            pub const fn kind(self) -> Kind {
                match self { $(Self::$variant => Kind::$kind,)* }
            }

            pub const fn across(self) -> Across {
                match self { $(Self::$variant => Across::$across,)* }
            }

            pub const fn part(self) -> Part {
                match self { $(Self::$variant => Part::$part,)* }
            }
        }
    };
}

catalogue! {
    /// 1 for a replica's good scrape, 0 for a failed one.
    Up = "up", Level, Average, Whole;
    /// The same readings as `Up`, added over replicas.
    Replicas = "replicas", Level, Add, Whole;
    /// `Up` for a GPU or host exporter, which is no replica.
    ExporterUp = "exporter_up", Level, Average, Whole;
    /// Failed scrapes, by `Failure::name`.
    FailedScrapes = "failed_scrapes", Count, Add, Name;
    Restarts = "restarts", Count, Add, Whole;
    /// 1 while one URL answers from several replicas and its counts are withheld.
    MixedReplicas = "mixed_replicas", Level, Highest, Whole;
    /// Requests that were counted but whose timings were never seen, so percentiles are sampled.
    UntimedRequests = "untimed_requests", Count, Add, Whole;
    /// 1 while the engine has been put to sleep on purpose.
    Asleep = "asleep", Level, Average, Whole;
    /// Whatever moves at every step of the engine, where the token counters do not.
    Progress = "progress", Count, Add, Whole;

    Ttft = "ttft", Distribution, Add, Whole;
    /// One gap per engine output, which may hold several tokens. Never merged with `ItlPerToken`.
    Itl = "itl", Distribution, Add, Whole;
    ItlPerToken = "itl_per_token", Distribution, Add, Whole;
    Tpot = "tpot", Distribution, Add, Whole;
    E2e = "e2e", Distribution, Add, Whole;
    QueueTime = "queue_time", Distribution, Add, Whole;
    PrefillTime = "prefill_time", Distribution, Add, Whole;
    DecodeTime = "decode_time", Distribution, Add, Whole;
    PromptLength = "prompt_length", Distribution, Add, Whole;
    UncachedPromptLength = "uncached_prompt_length", Distribution, Add, Whole;
    OutputLength = "output_length", Distribution, Add, Whole;

    RequestsArrived = "requests_arrived", Count, Add, Whole;
    RequestsCompleted = "requests_completed", Count, Add, Whole;
    RequestsCancelled = "requests_cancelled", Count, Add, Whole;
    Requests4xx = "requests_4xx", Count, Add, Whole;
    Requests5xx = "requests_5xx", Count, Add, Whole;
    /// The 4xx and 5xx replies that are in `RequestsCompleted`, where a source counts them there.
    ErrorsAmongCompleted = "errors_among_completed", Count, Add, Whole;
    /// Completed requests, by the engine's word for why they ended.
    FinishReasons = "finish_reasons", Count, Add, Name;

    /// Cached ones included.
    PromptTokens = "prompt_tokens", Count, Add, Whole;
    CachedTokens = "cached_tokens", Count, Add, Whole;
    PrefillTokens = "prefill_tokens", Count, Add, Whole;
    OutputTokens = "output_tokens", Count, Add, Whole;
    CachedTokensDevice = "cached_tokens_device", Count, Add, Whole;
    CachedTokensHost = "cached_tokens_host", Count, Add, Whole;
    CachedTokensStorage = "cached_tokens_storage", Count, Add, Whole;

    ReportedOutputTokensPerS = "reported_output_tokens_per_s", Level, Add, Whole;
    ReportedCacheHitRatio = "reported_cache_hit_ratio", Level, Average, Whole;
    ReportedRetracted = "reported_retracted", Level, Add, Whole;
    /// With `ReportedCacheQueries`, vLLM's own hit rate.
    ReportedCacheHits = "reported_cache_hits", Count, Add, Whole;
    ReportedCacheQueries = "reported_cache_queries", Count, Add, Whole;
    /// Draft tokens accepted per step, the bonus token left out.
    ReportedSpecAcceptedPerStep = "reported_spec_accepted_per_step", Level, Average, Whole;
    ReportedSpecAcceptanceRatio = "reported_spec_acceptance_ratio", Level, Average, Whole;

    ToolParsesSuccessful = "tool_parses_successful", Count, Add, Whole;
    ToolParsesMalformed = "tool_parses_malformed", Count, Add, Whole;
    ToolParsesUnrecognized = "tool_parses_unrecognized", Count, Add, Whole;
    ToolParsesSkipped = "tool_parses_skipped", Count, Add, Whole;

    Running = "running", Level, Add, Whole;
    Queued = "queued", Level, Add, Whole;
    /// The share of `Queued` that waits for something other than capacity.
    QueuedDeferred = "queued_deferred", Level, Add, Whole;
    Paused = "paused", Level, Add, Whole;
    ProvisionedConcurrency = "provisioned_concurrency", Level, Add, Whole;
    IdleRatio = "idle_ratio", Level, Average, Whole;

    KvCacheUsage = "kv_cache_usage", Level, Average, Whole;
    KvCacheCapacityTokens = "kv_cache_capacity_tokens", Level, Add, Whole;
    KvCacheBytes = "kv_cache_bytes", Level, Add, Whole;
    Preemptions = "preemptions", Count, Add, Whole;

    SpecDrafts = "spec_drafts", Count, Add, Whole;
    SpecDraftTokens = "spec_draft_tokens", Count, Add, Whole;
    SpecAcceptedTokens = "spec_accepted_tokens", Count, Add, Whole;

    /// The engine's own process. It stands in for `CpuCores` where no host or container is known.
    ProcessCpuSeconds = "process_cpu_seconds", Count, Add, Whole;
    /// Stands in for `MemoryBytes` in the same way.
    ProcessMemoryBytes = "process_memory_bytes", Level, Add, Whole;
    CpuUsage = "cpu_usage", Level, Average, Whole;
    /// Cores in use.
    CpuCores = "cpu_cores", Level, Add, Whole;
    MemoryUsage = "memory_usage", Level, Average, Whole;
    MemoryBytes = "memory_bytes", Level, Add, Whole;

    GpuUtilization = "gpu_utilization", Level, Average, Gpu;
    GpuMemoryUsage = "gpu_memory_usage", Level, Average, Gpu;
    GpuMemoryBytes = "gpu_memory_bytes", Level, Add, Gpu;
    GpuTemperature = "gpu_temperature", Level, Highest, Gpu;
    GpuPower = "gpu_power", Level, Add, Gpu;
    GpuPowerLimit = "gpu_power_limit", Level, Add, Gpu;
    GpuClock = "gpu_clock", Level, Average, Gpu;
    /// 1 while the GPU is slowed for this reason, so a mean is the share of the time.
    GpuThrottledThermal = "gpu_throttled_thermal", Level, Highest, Gpu;
    GpuThrottledHardware = "gpu_throttled_hardware", Level, Highest, Gpu;
    GpuThrottledPowerCap = "gpu_throttled_power_cap", Level, Highest, Gpu;
    GpuXidEvents = "gpu_xid_events", Count, Add, Gpu;
    /// The code of the latest XID event, which stays until the next.
    GpuLastXid = "gpu_last_xid", Level, Highest, Gpu;
    GpuEccCorrected = "gpu_ecc_corrected", Count, Add, Gpu;
    GpuEccUncorrected = "gpu_ecc_uncorrected", Count, Add, Gpu;

    /// A series that the user asked for, under the name they gave it.
    CustomCounter = "custom_counter", Count, Add, Name;
    CustomGauge = "custom_gauge", Level, Add, Name;
}

impl Signal {
    /// Whether it describes our own scraping, and not something that the target measured.
    pub const fn is_bookkeeping(self) -> bool {
        matches!(
            self,
            Self::Up
                | Self::Replicas
                | Self::ExporterUp
                | Self::FailedScrapes
                | Self::Restarts
                | Self::MixedReplicas
                | Self::UntimedRequests
        )
    }

    /// Whether it is one of the counters that fall together when an engine restarts.
    pub const fn is_main_counter(self) -> bool {
        matches!(
            self,
            Self::PromptTokens
                | Self::PrefillTokens
                | Self::OutputTokens
                | Self::RequestsArrived
                | Self::RequestsCompleted
                | Self::Progress
        )
    }

    /// Hardware belongs to no model, so a filter by model leaves it whole.
    pub const fn describes_machine(self) -> bool {
        matches!(self.part(), Part::Gpu)
            || matches!(
                self,
                Self::ExporterUp | Self::CpuUsage | Self::CpuCores | Self::MemoryUsage | Self::MemoryBytes
            )
    }

    /// Whether it is true of a target as a whole, and so of each model that it serves.
    pub const fn describes_state(self) -> bool {
        match self {
            Self::Running | Self::Queued | Self::QueuedDeferred | Self::Paused => false,
            Self::FailedScrapes | Self::Restarts | Self::ProcessCpuSeconds => true,
            _ => matches!(self.kind(), Kind::Level),
        }
    }

    /// Whether its highest reading is shown, and must therefore be the peak of the whole.
    pub const fn has_peak(self) -> bool {
        matches!(self, Self::Running | Self::Queued | Self::KvCacheUsage)
    }

    /// Whether its readings lie between 0 and 1.
    pub const fn is_share(self) -> bool {
        matches!(
            self,
            Self::Asleep
                | Self::ReportedCacheHitRatio
                | Self::ReportedSpecAcceptanceRatio
                | Self::IdleRatio
                | Self::KvCacheUsage
                | Self::CpuUsage
                | Self::MemoryUsage
                | Self::GpuUtilization
                | Self::GpuMemoryUsage
                | Self::GpuThrottledThermal
                | Self::GpuThrottledHardware
                | Self::GpuThrottledPowerCap
        )
    }
}

impl Serialize for Signal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Signal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::from_name(&name).ok_or_else(|| de::Error::custom(format!("there is no signal {name:?}")))
    }
}
