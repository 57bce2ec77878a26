//! URLs, durations, secrets and files, as people type and save them.

mod blank;
mod credential;
mod duration;
mod list;
mod path;
mod secret;
mod service_url;
mod target_url;
mod text_file;
mod token_file;

pub use blank::{given, non_blank};
pub use credential::{Credential, Credentials, bare_token, parse_headers};
pub use duration::{TypedDuration, check_interval, parse_duration, parse_interval};
pub use list::{one_or_many, text_or_number};
pub use path::{resolve_path, split_start};
pub use secret::{SecretSource, read_secret_file};
pub use service_url::ServiceUrl;
pub use target_url::{TargetUrl, is_loopback};
pub use text_file::{decode_text, read_text_file};
pub use token_file::read_token_file;
