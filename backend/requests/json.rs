//! A JSON scanner that takes its input in pieces and uses a fixed amount of memory.
//!
//! A reply can be many megabytes of embeddings, of which only the token count matters. `serde_json`
//! would need all of it in memory, and would then hold up every other stream while it parsed. This
//! scanner reports each scalar with its path and keeps nothing else. It does not validate.

/// Only this much of a string, key or number is kept.
const MAX_TOKEN_BYTES: usize = 256;
/// Values that are nested deeper than this are passed over.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    /// The start of a string, with its escapes unresolved.
    Text(&'a [u8]),
    /// A number, `true` or `false`. A `null` is not reported.
    Literal(&'a [u8]),
}

impl Scalar<'_> {
    pub fn is(self, text: &str) -> bool {
        matches!(self, Self::Text(raw) | Self::Literal(raw) if raw == text.as_bytes())
    }

    pub fn is_nonempty_text(self) -> bool {
        matches!(self, Self::Text([_, ..]))
    }

    pub fn text(self) -> Option<String> {
        let Self::Text(raw) = self else { return None };
        let raw = String::from_utf8_lossy(raw);
        let unescaped = raw.contains('\\').then(|| serde_json::from_str(&format!("\"{raw}\"")).ok());
        Some(unescaped.flatten().unwrap_or_else(|| raw.into_owned()))
    }

    pub fn number(self) -> Option<f64> {
        let Self::Literal(raw) = self else { return None };
        fast_float2::parse(raw).ok()
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    BetweenTokens,
    InString,
    AfterBackslash,
    InLiteral,
}

struct Container {
    is_object: bool,
    /// The length of the path that leads to the container.
    path_length: usize,
}

#[derive(Default)]
pub struct Scanner {
    state: State,
    token: Vec<u8>,
    /// The keys that lead to the present value, joined by dots. Arrays add nothing to it.
    path: Vec<u8>,
    open: Vec<Container>,
    /// How many containers are open beyond `MAX_DEPTH`.
    too_deep: usize,
    expects_key: bool,
}

impl Scanner {
    /// Forgets a document that was left unfinished.
    pub fn reset(&mut self) {
        (self.state, self.too_deep, self.expects_key) = (State::BetweenTokens, 0, false);
        self.path.clear();
        self.open.clear();
    }

    pub fn is_inside_document(&self) -> bool {
        !self.open.is_empty()
    }

    /// Calls `visit` with each scalar and its path, such as `choices.delta.content`. Stops at the end
    /// of a top-level object or array, and then returns how many bytes it has read.
    pub fn scan(&mut self, bytes: &[u8], visit: &mut impl FnMut(&[u8], Scalar<'_>)) -> Option<usize> {
        let mut at = 0;
        while at < bytes.len() {
            let rest = &bytes[at..];
            match self.state {
                State::InString => at += self.read_string(rest, visit),
                State::InLiteral => at += self.read_literal(rest, visit),
                State::AfterBackslash => {
                    self.keep(&rest[..1]);
                    (self.state, at) = (State::InString, at + 1);
                }
                State::BetweenTokens => {
                    at += 1;
                    if self.read_punctuation(rest[0]) {
                        return Some(at);
                    }
                }
            }
        }
        None
    }

    /// Returns whether the byte ends the document.
    fn read_punctuation(&mut self, byte: u8) -> bool {
        match byte {
            b'{' | b'[' if self.open.len() == MAX_DEPTH => self.too_deep += 1,
            b'{' | b'[' => {
                self.expects_key = byte == b'{';
                self.open.push(Container { is_object: byte == b'{', path_length: self.path.len() });
            }
            _ if self.open.is_empty() => {}
            b'}' | b']' if self.too_deep > 0 => self.too_deep -= 1,
            b'}' | b']' => {
                self.path.truncate(self.open.pop().map_or(0, |closed| closed.path_length));
                self.expects_key = false;
                return self.open.is_empty();
            }
            b',' => self.expects_key = self.open.last().is_some_and(|open| open.is_object),
            b':' | b' ' | b'\t' | b'\r' | b'\n' => {}
            b'"' => {
                self.token.clear();
                self.state = State::InString;
            }
            _ => {
                self.token.clear();
                self.token.push(byte);
                self.state = State::InLiteral;
            }
        }
        false
    }

    fn read_string(&mut self, bytes: &[u8], visit: &mut impl FnMut(&[u8], Scalar<'_>)) -> usize {
        let Some(end) = memchr::memchr2(b'"', b'\\', bytes) else {
            self.keep(bytes);
            return bytes.len();
        };
        if bytes[end] == b'\\' {
            self.keep(&bytes[..=end]);
            self.state = State::AfterBackslash;
            return end + 1;
        }
        self.keep(&bytes[..end]);
        self.state = State::BetweenTokens;
        match self.open.last() {
            _ if self.too_deep > 0 => {}
            Some(object) if self.expects_key => {
                self.path.truncate(object.path_length);
                self.path.extend((object.path_length > 0).then_some(b'.'));
                self.path.extend_from_slice(&self.token);
                self.expects_key = false;
            }
            _ => visit(&self.path, Scalar::Text(&self.token)),
        }
        end + 1
    }

    fn read_literal(&mut self, bytes: &[u8], visit: &mut impl FnMut(&[u8], Scalar<'_>)) -> usize {
        let end =
            bytes.iter().position(|byte| matches!(byte, b',' | b'}' | b']') || byte.is_ascii_whitespace());
        self.keep(&bytes[..end.unwrap_or(bytes.len())]);
        let Some(end) = end else { return bytes.len() };
        self.state = State::BetweenTokens;
        if self.too_deep == 0 && self.token != b"null" {
            visit(&self.path, Scalar::Literal(&self.token));
        }
        end
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_TOKEN_BYTES - self.token.len();
        self.token.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}
