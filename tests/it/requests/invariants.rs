//! What holds for any bytes at all. The fuzzer and the property tests both check it.

use std::time::Duration;

use inferscope::requests::{
    Encoding, Ending, Piece, ReplyReader, RequestId, RequestReader, RequestRecord, Source, read_export,
    with_usage_requested,
};
use inferscope::signal::UnixMs;

/// The record, and the bytes that a client gets if the events that hold only usage are left out.
pub fn read_split(content_type: &str, parts: &[&[u8]]) -> (RequestRecord, Vec<u8>) {
    let mut reader = ReplyReader::new(200, content_type);
    let (mut shown, mut held) = (Vec::new(), Vec::new());
    for mut part in parts.iter().copied() {
        while !part.is_empty() {
            let piece = reader.read_piece(part, Duration::ZERO);
            assert!(piece.length() > 0);
            held.extend_from_slice(part.split_off(..piece.length()).unwrap());
            match piece {
                Piece::Answer(_) => shown.append(&mut held),
                Piece::UsageOnly(_) => held.clear(),
                Piece::Undecided(_) => {}
            }
        }
    }
    shown.append(&mut held);
    let record = reader.finish(Ending::Complete, Duration::from_secs(1), UnixMs(0), Source::Tap).record;
    (RequestRecord { id: RequestId(0), ..record }, shown)
}

pub fn check(input: &[u8]) {
    let parts: Vec<_> = input.chunks(1 + input.len() % 13).collect();
    for content_type in ["text/event-stream", "application/json"] {
        let whole = read_split(content_type, &[input]);
        assert_eq!(read_split(content_type, &parts), whole);
        assert!(whole.1 == input || input.windows(5).any(|word| word == b"usage"), "only usage is left out");
    }

    let mut request = RequestReader::default();
    request.read(input);
    if let Ok(mut expected) = serde_json::from_slice::<serde_json::Value>(input)
        && request.is_stream_without_usage()
        && let Some(edited) = with_usage_requested(input)
    {
        expected["stream_options"]["include_usage"] = true.into();
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&edited).unwrap(), expected);
    }

    for encoding in [Encoding::Protobuf, Encoding::Json] {
        for span in read_export(input, encoding).unwrap_or_default() {
            let RequestRecord { ttft_s, e2e_s, model, finish_reason, .. } = span.record;
            assert!([ttft_s, e2e_s].into_iter().flatten().all(|seconds| (0.0..1e7).contains(&seconds)));
            assert!([model, finish_reason].into_iter().flatten().all(|name| name.len() <= 128));
        }
    }
}
