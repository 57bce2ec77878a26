//! Ollama exports no metrics. Its `/api/ps` lists the loaded models, and the tap measures the rest.

use serde_json::Value as Json;

use crate::dialect::extra::LoadedModel;
use crate::dialect::table::Dialect;
use crate::dialect::{EngineState, ExtraRoute, Profile, Purpose, Remedies, short_label};
use crate::signal::Signal::{self, *};

pub static DIALECT: Dialect = Dialect {
    name: "ollama",
    title: "Ollama",
    prefixes: &[],
    hints: &[(
        MEASURED_BY_TAP,
        "Ollama exports no metrics. The tap measures this for the requests that pass through it: \
         start inferscope with --tap 11435, and point your application at that port",
    )],
    profile: Profile { remedies: REMEDIES, extra_routes: &[LOADED_MODELS, VERSION], ..Profile::GENERIC },
    ..Dialect::ENGINE
};

pub(super) const MEASURED_BY_TAP: &[Signal] = &[
    Ttft,
    Itl,
    Tpot,
    E2e,
    RequestsArrived,
    RequestsCompleted,
    Requests4xx,
    Requests5xx,
    FinishReasons,
    PromptTokens,
    OutputTokens,
    PromptLength,
    OutputLength,
    Running,
];

const REMEDIES: Remedies = Remedies {
    slots_full: "Raise `OLLAMA_NUM_PARALLEL` if there is memory for it, or add replicas.",
    slow_start: "Raise `OLLAMA_KEEP_ALIVE`, so that the model stays loaded.",
    slow_tokens: "Check with `ollama ps` that the model is wholly on the GPU.",
    ..Remedies::GENERIC
};

const LOADED_MODELS: ExtraRoute = ExtraRoute {
    paths: &["/api/ps"],
    purpose: Purpose::State {
        needs: &["/models/*/name", "/models/*/size", "/models/*/size_vram"],
        read: read_loaded_models,
    },
    ..ExtraRoute::SETTINGS
};

const VERSION: ExtraRoute =
    ExtraRoute { paths: &["/api/version"], settings: &["version"], ..ExtraRoute::SETTINGS };

fn read_loaded_models(reply: &Json) -> Option<EngineState> {
    let read = |model: &Json| {
        let bytes = |key: &str| model[key].as_u64().map(|bytes| bytes as f64);
        // Clients leave the default tag out, and the tap counts their requests under that name.
        let name = short_label(model["name"].as_str()?.trim_end_matches(":latest"));
        Some(LoadedModel { name: name.into(), bytes: bytes("size")?, gpu_bytes: bytes("size_vram")? })
    };
    let loaded: Vec<LoadedModel> = reply["models"].as_array()?.iter().map(read).collect::<Option<_>>()?;
    Some(EngineState {
        replaces_metrics: true,
        models: loaded.iter().map(|model| model.name.to_string()).collect(),
        loaded_models: Some(loaded),
        ..EngineState::default()
    })
}

/// A saved reply does not say which route it came from, so that of `/api/ps` is known by its content.
pub(in crate::dialect) fn route_of_saved_reply(body: &[u8]) -> Option<&'static str> {
    let list = body.strip_prefix(b"{")?.trim_ascii_start().strip_prefix(b"\"models\":")?.trim_ascii_start();
    (list.starts_with(b"[]") || memchr::memmem::find(list, b"\"size_vram\"").is_some())
        .then_some(LOADED_MODELS.paths[0])
}
