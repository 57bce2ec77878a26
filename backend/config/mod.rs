//! What to scrape, from flags, variables and the TOML file to checked values.

mod access;
mod argument;
mod duration;
mod endpoint;
mod file;
mod secret;
mod service_url;
mod target_url;
mod text_file;

pub use access::{Credentials, bare_token, parse_headers};
pub use argument::{add_arguments, add_endpoint};
pub use duration::{TypedDuration, check_interval, parse_duration, parse_interval};
pub use endpoint::{Credential, EndpointName, EndpointSpec, Source, TargetOptions, TargetSpec};
pub use file::{EndpointTable, read_toml, without_quoted_value};
pub use secret::{SecretSource, read_secret_file};
pub use service_url::ServiceUrl;
pub use target_url::{TargetUrl, is_loopback};
pub use text_file::{decode_text, read_text_file};
