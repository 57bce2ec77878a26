//! Tells from a container's image and name what it runs.

use super::pod::{Container, Pod};

/// An engine's image has one of these in the last part of its name.
const ENGINE_IMAGES: [&str; 11] = [
    "vllm",
    "sglang",
    "text-generation-inference",
    "tritonserver",
    "tensorrtllm",
    "llama.cpp",
    "ollama",
    "lmdeploy",
    "llm-d-cuda",
    "llm-d-rocm",
    "llm-d-inference-sim",
];
/// NVIDIA's images for TensorRT-LLM and NIM are told by their folder.
const ENGINE_IMAGE_FOLDERS: [&str; 2] = ["/tensorrt-llm/", "/nim/"];
/// A container or an image with one of these words in its name runs something other than an engine.
const NON_ENGINE_WORDS: [&str; 11] = [
    "router",
    "gateway",
    "proxy",
    "sidecar",
    "operator",
    "controller",
    "exporter",
    "bench",
    "benchmark",
    "webui",
    "render",
];
/// This container of production-stack has vLLM's image, but runs a shared cache.
const CACHE_SERVER: &str = "lmcache-server";

/// Returns the container that serves, and not a proxy or an exporter beside it.
pub fn main_container(pod: &Pod) -> Option<&Container> {
    let rank = |container: &&Container| {
        let has_no_port = container.tcp_ports().next().is_none();
        (!is_engine(container), !is_dcgm_exporter(container), has_non_engine_word(container), has_no_port)
    };
    pod.containers().iter().min_by_key(rank)
}

pub fn is_dcgm_exporter(container: &Container) -> bool {
    image_name(container).contains("dcgm-exporter")
}

pub fn is_engine(container: &Container) -> bool {
    let name = image_name(container);
    let has_engine_image = ENGINE_IMAGES.iter().any(|engine| name.contains(engine))
        || ENGINE_IMAGE_FOLDERS.iter().any(|folder| container.image.contains(folder));
    has_engine_image && !has_non_engine_word(container) && container.name != CACHE_SERVER
}

fn has_non_engine_word(container: &Container) -> bool {
    let names = [container.name.as_str(), image_name(container)];
    names.into_iter().flat_map(|name| name.split(['-', '_'])).any(|word| NON_ENGINE_WORDS.contains(&word))
}

/// Returns the last part of the image's name, without its tag or digest.
fn image_name(container: &Container) -> &str {
    let last_part = container.image.rsplit('/').next().unwrap_or_default();
    last_part.split([':', '@']).next().unwrap_or_default()
}
