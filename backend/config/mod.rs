//! Flags, variables and the TOML file, to one checked value.

mod duration;
mod endpoint;
mod secret;
mod service_url;
mod target_url;
mod text_file;

pub use duration::{TypedDuration, parse_duration};
pub use endpoint::{Credential, EndpointName, EndpointSpec, Source, TargetOptions, TargetSpec};
pub use secret::{SecretSource, read_secret_file};
pub use service_url::ServiceUrl;
pub use target_url::{TargetUrl, is_loopback};
pub use text_file::read_text_file;
