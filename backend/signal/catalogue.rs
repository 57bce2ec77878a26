//! Every signal: its stored name, its kind, and how replicas combine.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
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

impl Part {
    /// The whole GPU that the `part` of a GPU's series names, or names a slice of.
    pub fn board_of(part: &str) -> &str {
        part.split_once('/').map_or(part, |(board, _)| board)
    }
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
    Up = "up", Gauge, Average, Whole;
    /// The same readings as `Up`, added over replicas.
    Replicas = "replicas", Gauge, Add, Whole;
    /// `Up` for a GPU or host exporter, which is no replica.
    ExporterUp = "exporter_up", Gauge, Average, Whole;
    /// Failed scrapes, by `Failure::name`.
    FailedScrapes = "failed_scrapes", Counter, Add, Name;
    Restarts = "restarts", Counter, Add, Whole;
    /// 1 while one URL answers from several replicas and its counts are withheld.
    MixedReplicas = "mixed_replicas", Gauge, Highest, Whole;
    /// Requests that were counted but whose timings were never seen, so percentiles are sampled.
    UntimedRequests = "untimed_requests", Counter, Add, Whole;
    /// Sensor readings that were dropped because no hardware can give them.
    ImpossibleReadings = "impossible_readings", Counter, Add, Whole;
    /// 1 while the engine has been put to sleep on purpose.
    Asleep = "asleep", Gauge, Average, Whole;
    /// How many probes in a row the replica has failed. Given only while it is being probed.
    ProbeFailures = "probe_failures", Gauge, Highest, Whole;
    /// Whatever moves at every step of the engine, where the token counters do not.
    Progress = "progress", Counter, Add, Whole;

    Ttft = "ttft", Histogram, Add, Whole;
    /// One gap per engine output, which may hold several tokens. Never merged with `ItlPerToken`.
    Itl = "itl", Histogram, Add, Whole;
    ItlPerToken = "itl_per_token", Histogram, Add, Whole;
    Tpot = "tpot", Histogram, Add, Whole;
    E2e = "e2e", Histogram, Add, Whole;
    QueueTime = "queue_time", Histogram, Add, Whole;
    PrefillTime = "prefill_time", Histogram, Add, Whole;
    DecodeTime = "decode_time", Histogram, Add, Whole;
    PromptLength = "prompt_length", Histogram, Add, Whole;
    UncachedPromptLength = "uncached_prompt_length", Histogram, Add, Whole;
    OutputLength = "output_length", Histogram, Add, Whole;

    RequestsArrived = "requests_arrived", Counter, Add, Whole;
    RequestsCompleted = "requests_completed", Counter, Add, Whole;
    RequestsCancelled = "requests_cancelled", Counter, Add, Whole;
    Requests4xx = "requests_4xx", Counter, Add, Whole;
    Requests5xx = "requests_5xx", Counter, Add, Whole;
    /// The requests in `Requests5xx` that the engine refused because it was overloaded.
    RequestsRefused = "requests_refused", Counter, Add, Whole;
    /// The 4xx and 5xx replies that are in `RequestsCompleted`, where a source counts them there.
    ErrorsAmongCompleted = "errors_among_completed", Counter, Add, Whole;
    /// Calls that the HTTP server answered with 2xx, including those whose client hung up. On SGLang's
    /// prefill server these are its requests, which only the decode server counts as completed.
    RepliesEnded = "replies_ended", Counter, Add, Whole;
    /// Completed requests, by the engine's word for why they ended.
    FinishReasons = "finish_reasons", Counter, Add, Name;

    /// Cached ones included.
    PromptTokens = "prompt_tokens", Counter, Add, Whole;
    CachedTokens = "cached_tokens", Counter, Add, Whole;
    PrefillTokens = "prefill_tokens", Counter, Add, Whole;
    OutputTokens = "output_tokens", Counter, Add, Whole;
    /// The part of `OutputTokens` that was counted only when its request ended.
    OutputTokensLate = "output_tokens_late", Counter, Add, Whole;
    /// An estimate of those same tokens, counted as they were generated. Only the rate uses it.
    OutputTokensLive = "output_tokens_live", Counter, Add, Whole;
    CachedTokensDevice = "cached_tokens_device", Counter, Add, Whole;
    CachedTokensHost = "cached_tokens_host", Counter, Add, Whole;
    CachedTokensStorage = "cached_tokens_storage", Counter, Add, Whole;

    ReportedOutputTokensPerS = "reported_output_tokens_per_s", Gauge, Add, Whole;
    ReportedCacheHitRatio = "reported_cache_hit_ratio", Gauge, Average, Whole;
    ReportedRetracted = "reported_retracted", Gauge, Add, Whole;
    /// With `ReportedCacheQueries`, vLLM's own hit rate.
    ReportedCacheHits = "reported_cache_hits", Counter, Add, Whole;
    ReportedCacheQueries = "reported_cache_queries", Counter, Add, Whole;
    /// Draft tokens accepted per step, the bonus token left out.
    ReportedSpecAcceptedPerStep = "reported_spec_accepted_per_step", Gauge, Average, Whole;
    ReportedSpecAcceptanceRatio = "reported_spec_acceptance_ratio", Gauge, Average, Whole;

    ToolParsesSuccessful = "tool_parses_successful", Counter, Add, Whole;
    ToolParsesMalformed = "tool_parses_malformed", Counter, Add, Whole;
    ToolParsesUnrecognized = "tool_parses_unrecognized", Counter, Add, Whole;
    ToolParsesSkipped = "tool_parses_skipped", Counter, Add, Whole;

    Running = "running", Gauge, Add, Whole;
    Queued = "queued", Gauge, Add, Whole;
    /// The share of `Queued` that waits for something other than capacity.
    QueuedDeferred = "queued_deferred", Gauge, Add, Whole;
    Paused = "paused", Gauge, Add, Whole;
    ProvisionedConcurrency = "provisioned_concurrency", Gauge, Add, Whole;
    IdleRatio = "idle_ratio", Gauge, Average, Whole;

    KvCacheUsage = "kv_cache_usage", Gauge, Average, Whole;
    KvCacheCapacityTokens = "kv_cache_capacity_tokens", Gauge, Add, Whole;
    KvCacheBytes = "kv_cache_bytes", Gauge, Add, Whole;
    Preemptions = "preemptions", Counter, Add, Whole;

    /// The load of each data-parallel rank, by its number. Given only by an engine with several.
    RankRunning = "rank_running", Gauge, Add, Name;
    RankQueued = "rank_queued", Gauge, Add, Name;
    RankKvCacheUsage = "rank_kv_cache_usage", Gauge, Highest, Name;
    /// The highest value among the data-parallel ranks, which a sum or a mean would hide.
    FullestRankQueued = "fullest_rank_queued", Gauge, Highest, Whole;
    FullestRankKvCacheUsage = "fullest_rank_kv_cache_usage", Gauge, Highest, Whole;

    /// The load of each serving role, by its name. Given only by a target that reports several roles.
    RoleRunning = "role_running", Gauge, Add, Name;
    RoleQueued = "role_queued", Gauge, Add, Name;
    RoleKvCacheUsage = "role_kv_cache_usage", Gauge, Average, Name;

    /// The time that one transfer of KV cache from a prefill server to a decode server took.
    KvTransferTime = "kv_transfer_time", Histogram, Add, Whole;
    KvTransferBytes = "kv_transfer_bytes", Counter, Add, Whole;
    KvTransfersFailed = "kv_transfers_failed", Counter, Add, Whole;
    /// Requests whose KV cache the prefill server freed because no decode server fetched it in time.
    KvTransfersExpired = "kv_transfers_expired", Counter, Add, Whole;

    SpecDrafts = "spec_drafts", Counter, Add, Whole;
    SpecDraftTokens = "spec_draft_tokens", Counter, Add, Whole;
    SpecAcceptedTokens = "spec_accepted_tokens", Counter, Add, Whole;

    /// The engine's own process. It stands in for `CpuCores` where no host or container is known.
    ProcessCpuSeconds = "process_cpu_seconds", Counter, Add, Whole;
    /// Stands in for `MemoryBytes` in the same way.
    ProcessMemoryBytes = "process_memory_bytes", Gauge, Add, Whole;
    CpuUsage = "cpu_usage", Gauge, Average, Whole;
    /// Cores in use.
    CpuCores = "cpu_cores", Gauge, Add, Whole;
    MemoryUsage = "memory_usage", Gauge, Average, Whole;
    MemoryBytes = "memory_bytes", Gauge, Add, Whole;

    GpuUtilization = "gpu_utilization", Gauge, Average, Gpu;
    GpuMemoryUsage = "gpu_memory_usage", Gauge, Average, Gpu;
    GpuMemoryBytes = "gpu_memory_bytes", Gauge, Add, Gpu;
    GpuTemperature = "gpu_temperature", Gauge, Highest, Gpu;
    GpuPower = "gpu_power", Gauge, Add, Gpu;
    GpuPowerLimit = "gpu_power_limit", Gauge, Add, Gpu;
    GpuClock = "gpu_clock", Gauge, Average, Gpu;
    /// 1 while the GPU is slowed for this reason, so a mean is the share of the time.
    GpuThrottledThermal = "gpu_throttled_thermal", Gauge, Highest, Gpu;
    GpuThrottledHardware = "gpu_throttled_hardware", Gauge, Highest, Gpu;
    GpuThrottledPowerCap = "gpu_throttled_power_cap", Gauge, Highest, Gpu;
    GpuXidEvents = "gpu_xid_events", Counter, Add, Gpu;
    /// The code of the latest XID event, which stays until the next.
    GpuLastXid = "gpu_last_xid", Gauge, Highest, Gpu;
    /// The code of every XID event. Each code has a bucket of its own, whose upper edge is the code.
    GpuXidCodes = "gpu_xid_codes", Histogram, Add, Gpu;
    /// 1 while the GPU has failed to remap a faulty memory row.
    GpuRowRemapFailed = "gpu_row_remap_failed", Gauge, Highest, Gpu;
    /// 1 while the exporter's own health check reports the GPU as unhealthy.
    GpuUnhealthy = "gpu_unhealthy", Gauge, Highest, Gpu;
    GpuEccCorrected = "gpu_ecc_corrected", Counter, Add, Gpu;
    GpuEccUncorrected = "gpu_ecc_uncorrected", Counter, Add, Gpu;

    LoadedModels = "loaded_models", Gauge, Add, Whole;
    ModelLoads = "model_loads", Counter, Add, Whole;
    ModelEvictions = "model_evictions", Counter, Add, Whole;
    /// The memory that loaded models take, on GPUs and off them.
    ModelMemoryBytes = "model_memory_bytes", Gauge, Add, Whole;
    ModelGpuMemoryBytes = "model_gpu_memory_bytes", Gauge, Add, Whole;
    /// The share of a model that is not in GPU memory, by the model's name.
    ModelCpuShare = "model_cpu_share", Gauge, Highest, Name;

    /// A series that the user asked for, under the name they gave it.
    CustomCounter = "custom_counter", Counter, Add, Name;
    CustomGauge = "custom_gauge", Gauge, Add, Name;

    /// The share of the cycles in which the tensor cores were active.
    GpuTensorActivity = "gpu_tensor_activity", Gauge, Average, Gpu;
    /// The share of the cycles in which the GPU's memory was being read or written.
    GpuMemoryActivity = "gpu_memory_activity", Gauge, Average, Gpu;
    /// The engine's own estimate for each of its GPUs, while it works. It is calculated, not measured.
    EstimatedFlopsPerGpu = "estimated_flops_per_gpu", Gauge, Average, Whole;
    /// The same for the bytes of GPU memory that are read and written each second.
    EstimatedBandwidthPerGpu = "estimated_bandwidth_per_gpu", Gauge, Average, Whole;

    /// The milliseconds for which a replica was listed and watched. The store measures this and the next three.
    ReplicaMs = "replica_ms", Counter, Add, Whole;
    /// The part of `ReplicaMs` in which nothing ran, waited or ended.
    IdleMs = "idle_ms", Counter, Add, Whole;
    /// The milliseconds for which a whole GPU was reported.
    GpuMs = "gpu_ms", Counter, Add, Gpu;
    /// The energy that a GPU drew, in millijoules.
    GpuEnergyMj = "gpu_energy_mj", Counter, Add, Gpu;
    /// Costs are never stored. The store works them out from those times and the prices at each read.
    Cost = "cost", Counter, Add, Whole;
    IdleCost = "idle_cost", Counter, Add, Whole;
}

impl Signal {
    /// Whether the store measures it from the times of the scrapes.
    pub const fn is_metered(self) -> bool {
        matches!(self, Self::ReplicaMs | Self::IdleMs | Self::GpuMs | Self::GpuEnergyMj)
    }

    pub const fn is_cost(self) -> bool {
        matches!(self, Self::Cost | Self::IdleCost)
    }

    /// Whether it describes our own scraping, and not something that the target measured.
    pub const fn is_bookkeeping(self) -> bool {
        self.is_metered()
            || self.is_cost()
            || matches!(
                self,
                Self::Up
                    | Self::Replicas
                    | Self::ExporterUp
                    | Self::FailedScrapes
                    | Self::Restarts
                    | Self::MixedReplicas
                    | Self::UntimedRequests
                    | Self::ProbeFailures
                    | Self::ImpossibleReadings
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
                Self::ExporterUp
                    | Self::ImpossibleReadings
                    | Self::CpuUsage
                    | Self::CpuCores
                    | Self::MemoryUsage
                    | Self::MemoryBytes
            )
    }

    /// Whether it is true of a target as a whole, and so of each model that it serves.
    pub const fn describes_state(self) -> bool {
        match self {
            Self::Running | Self::Queued | Self::QueuedDeferred | Self::Paused => false,
            Self::RankRunning | Self::RankQueued | Self::RoleRunning | Self::RoleQueued => false,
            Self::FailedScrapes | Self::Restarts | Self::ProcessCpuSeconds => true,
            Self::ReplicaMs | Self::IdleMs => true,
            _ => matches!(self.kind(), Kind::Gauge),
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
                | Self::RankKvCacheUsage
                | Self::FullestRankKvCacheUsage
                | Self::RoleKvCacheUsage
                | Self::GpuRowRemapFailed
                | Self::GpuUnhealthy
                | Self::CpuUsage
                | Self::MemoryUsage
                | Self::GpuUtilization
                | Self::GpuMemoryUsage
                | Self::GpuTensorActivity
                | Self::GpuMemoryActivity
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
