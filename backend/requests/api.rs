//! The inference routes that are timed.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Completions,
    Embeddings,
    Responses,
    /// This is Anthropic's API.
    Messages,
    OllamaChat,
    OllamaGenerate,
    OllamaEmbed,
    /// The older form of `OllamaEmbed`.
    OllamaEmbeddings,
}

impl Api {
    /// Only the end of the path is compared, since servers and proxies put many prefixes before it.
    pub fn of_path(path: &str) -> Option<Self> {
        const ENDINGS: [(&str, Api); 9] = [
            ("/api/chat", Api::OllamaChat),
            ("/api/generate", Api::OllamaGenerate),
            ("/api/embed", Api::OllamaEmbed),
            ("/api/embeddings", Api::OllamaEmbeddings),
            ("/chat/completions", Api::Chat),
            ("/completions", Api::Completions),
            ("/embeddings", Api::Embeddings),
            ("/responses", Api::Responses),
            ("/v1/messages", Api::Messages),
        ];
        let path = path.trim_end_matches('/');
        ENDINGS.into_iter().find(|(ending, _)| path.ends_with(ending)).map(|(_, api)| api)
    }

    /// The usual path, which is a record's `route`. The path as it was sent could hold any text.
    pub const fn route(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Completions => "/v1/completions",
            Self::Embeddings => "/v1/embeddings",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
            Self::OllamaChat => "/api/chat",
            Self::OllamaGenerate => "/api/generate",
            Self::OllamaEmbed => "/api/embed",
            Self::OllamaEmbeddings => "/api/embeddings",
        }
    }

    /// Whether a stream holds token counts only if the request asks for them.
    pub const fn streams_usage_on_request(self) -> bool {
        matches!(self, Self::Chat | Self::Completions)
    }

    /// An error in the form that clients of the API at `path` understand.
    pub fn error_body(path: &str, status: u16, message: &str) -> Value {
        if path.contains("/v1/messages") {
            json!({"type": "error", "error": {"type": "api_error", "message": message}})
        } else if path.starts_with("/api/") && !path.starts_with("/api/v0/") && !path.starts_with("/api/v1/")
        {
            json!({"error": message})
        } else {
            let kind = if status < 500 { "invalid_request_error" } else { "server_error" };
            json!({"error": {"message": message, "type": kind, "param": null, "code": null}})
        }
    }
}
