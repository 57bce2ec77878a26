//! The fields of a reply that are read, for every API. Their paths do not clash, so one table serves all.

use crate::requests::json::Scalar;
use crate::requests::reported::{finish_reason, seconds, short_name, tokens};
use crate::signal::Label;

/// What the present event of a stream, or the whole of an unstreamed reply, has held so far.
#[derive(Clone, Copy, Default)]
pub struct Event {
    /// It has content, reasoning or a tool call.
    pub has_output: bool,
    pub has_usage: bool,
    /// It has a role, a finish reason or an error, which a client needs even without output.
    pub has_state: bool,
    /// It is a part of a stream in a known format, so that the stream has to reach a proper end.
    pub is_stream_part: bool,
    /// Ollama's `"done": false`, which shows a stream whatever its content type.
    pub has_successor: bool,
    /// It is the last event of its stream.
    pub is_last: bool,
    /// Anthropic's first event has a placeholder for the output tokens.
    is_message_start: bool,
    /// No prompt is empty, but Ollama's `/v1/completions` puts a usage of zeros in every event.
    has_empty_prompt: bool,
    output_tokens: Option<u64>,
}

impl Event {
    /// It is `None` if the event has no count of its output tokens, or only a placeholder.
    pub fn output_tokens(&self) -> Option<u64> {
        self.output_tokens.filter(|count| !self.is_message_start && (*count > 0 || !self.has_empty_prompt))
    }
}

/// What the server has said about the request.
#[derive(Default)]
pub struct Reported {
    pub model: Option<Label>,
    pub finish_reason: Option<Label>,
    pub failed: bool,
    pub output_tokens: Option<u64>,
    prompt_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    /// Anthropic's `input_tokens` leaves out these two.
    cache_read_tokens: Option<u64>,
    cache_creation_tokens: Option<u64>,
    /// llama.cpp's own counts, which it sends whether or not usage was asked for.
    computed_tokens: Option<u64>,
    reused_tokens: Option<u64>,
    predicted_tokens: Option<u64>,
    ttft_s: Option<f64>,
    /// vLLM's time to the first token, which starts when the request leaves the queue.
    scheduled_ttft_s: Option<f64>,
    queue_s: Option<f64>,
    total_s: Option<f64>,
    pub load_s: Option<f64>,
    prefill_s: Option<f64>,
    pub decode_s: Option<f64>,
}

impl Reported {
    pub fn read(&mut self, event: &mut Event, path: &[u8], value: Scalar<'_>) {
        match path {
            b"choices.delta.content"
            | b"choices.delta.reasoning"
            | b"choices.delta.reasoning_content"
            | b"choices.delta.refusal"
            | b"choices.delta.tool_calls.function.name"
            | b"choices.delta.tool_calls.function.arguments"
            | b"choices.delta.function_call.name"
            | b"choices.delta.function_call.arguments"
            | b"choices.text"
            // The Responses API.
            | b"delta"
            | b"item.name"
            // Anthropic.
            | b"delta.text"
            | b"delta.thinking"
            | b"delta.partial_json"
            | b"content_block.text"
            | b"content_block.name"
            // Ollama.
            | b"response"
            | b"thinking"
            | b"message.content"
            | b"message.thinking"
            | b"message.tool_calls.function.name" => event.has_output |= value.is_nonempty_text(),
            b"choices.delta.role" => event.has_state = true,
            b"choices.index" => event.is_stream_part = true,
            b"model" | b"message.model" | b"response.model" if self.model.is_none() => {
                self.model = value.text().and_then(|model| short_name(&model));
            }
            b"choices.finish_reason"
            | b"done_reason"
            | b"stop_reason"
            | b"delta.stop_reason"
            | b"incomplete_details.reason"
            | b"response.incomplete_details.reason" => self.finish(event, value),
            b"status" | b"response.status" if value.is("completed") => self.finish(event, value),
            b"status" | b"response.status" => self.failed |= value.is("failed"),
            b"done" if value.is("true") => event.is_last = true,
            b"done" => event.has_successor = value.is("false"),
            b"type" | b"object" => self.read_event_type(event, value),
            b"error" | b"error.message" | b"error.code" | b"error.type" if !value.is("") && !value.is("false") => {
                (self.failed, event.has_state) = (true, true);
            }
            _ => self.read_number(event, path, value),
        }
    }

    fn finish(&mut self, event: &mut Event, value: Scalar<'_>) {
        let Some(reason) = value.text().and_then(|reason| finish_reason(&reason)) else { return };
        // A client that receives the reason `abort` has not hung up, so it was the server that ended the
        // request.
        self.failed |= matches!(&*reason, "error" | "abort");
        (self.finish_reason, event.has_state) = (Some(reason), true);
    }

    fn read_event_type(&mut self, event: &mut Event, value: Scalar<'_>) {
        let Scalar::Text(kind) = value else { return };
        match kind {
            b"error" | b"response.failed" => (self.failed, event.has_state) = (true, true),
            b"message_start" => (event.is_stream_part, event.is_message_start) = (true, true),
            b"response.created" => event.is_stream_part = true,
            b"message_stop" | b"response.completed" | b"response.incomplete" => event.is_last = true,
            _ => {}
        }
    }

    fn read_number(&mut self, event: &mut Event, path: &[u8], value: Scalar<'_>) {
        const MILLISECOND: f64 = 1e3;
        const NANOSECOND: f64 = 1e9;
        let count = || value.number().and_then(tokens);
        let time = |per_second: f64| value.number().and_then(|time| seconds(time / per_second));
        let path = path.strip_prefix(b"response.").or_else(|| path.strip_prefix(b"message.")).unwrap_or(path);
        event.has_usage |= path.starts_with(b"usage.");
        match path {
            b"usage.prompt_tokens" if value.is("0") => event.has_empty_prompt = true,
            // Some servers repeat the field as a zero in their last event.
            b"usage.input_tokens" if self.prompt_tokens.is_some() && value.is("0") => {}
            b"usage.prompt_tokens" | b"usage.input_tokens" | b"prompt_eval_count" => {
                self.prompt_tokens = count()
            }
            b"usage.completion_tokens" | b"usage.output_tokens" | b"eval_count" => {
                event.output_tokens = count()
            }
            b"usage.prompt_tokens_details.cached_tokens"
            | b"usage.input_tokens_details.cached_tokens"
            | b"prompt_eval_cached_count" => self.cached_tokens = count(),
            b"usage.cache_read_input_tokens" => self.cache_read_tokens = count(),
            b"usage.cache_creation_input_tokens" => self.cache_creation_tokens = count(),
            // llama.cpp.
            b"timings.prompt_n" => self.computed_tokens = count(),
            b"timings.cache_n" => self.reused_tokens = count(),
            b"timings.predicted_n" => self.predicted_tokens = count(),
            b"timings.prompt_ms" => self.prefill_s = time(MILLISECOND),
            b"timings.predicted_ms" | b"metrics.generation_time_ms" => self.decode_s = time(MILLISECOND),
            // vLLM, with `--enable-per-request-metrics`.
            b"metrics.time_to_first_token_ms" => self.scheduled_ttft_s = time(MILLISECOND),
            b"metrics.queue_time_ms" => self.queue_s = time(MILLISECOND),
            // Ollama.
            b"total_duration" => self.total_s = time(NANOSECOND),
            b"load_duration" => self.load_s = time(NANOSECOND),
            b"prompt_eval_duration" => self.prefill_s = time(NANOSECOND),
            b"eval_duration" => self.decode_s = time(NANOSECOND),
            // LM Studio.
            b"stats.time_to_first_token" => self.ttft_s = time(1.0),
            _ => {}
        }
    }

    /// The whole prompt, with its cached tokens.
    pub fn prompt_tokens(&self) -> Option<u64> {
        // A gateway that gives OpenAI's count of cached tokens has already included Anthropic's.
        let apart = [self.cache_read_tokens, self.cache_creation_tokens];
        let apart: u64 = apart.into_iter().flatten().filter(|_| self.cached_tokens.is_none()).sum();
        let of_timings = || Some(self.computed_tokens? + self.reused_tokens?);
        self.prompt_tokens.map(|counted| counted + apart).or_else(of_timings)
    }

    pub fn cached_tokens(&self) -> Option<u64> {
        self.cached_tokens.or(self.cache_read_tokens).or(self.reused_tokens)
    }

    pub fn output_tokens(&self) -> Option<u64> {
        self.output_tokens.or(self.predicted_tokens)
    }

    /// The server's own time from arrival to the first token.
    pub fn ttft_s(&self) -> Option<f64> {
        self.ttft_s.or_else(|| Some(self.scheduled_ttft_s? + self.queue_s?))
    }

    pub fn prefill_s(&self) -> Option<f64> {
        self.prefill_s.or(self.scheduled_ttft_s)
    }

    /// Ollama gives no queue time, but what its three parts leave of its total is the wait for a slot.
    pub fn queue_s(&self) -> Option<f64> {
        let unexplained =
            || Some(self.total_s? - self.load_s.unwrap_or_default() - self.prefill_s? - self.decode_s?);
        self.queue_s.or_else(|| unexplained().map(|rest| rest.max(0.0)))
    }
}
