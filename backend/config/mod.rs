//! What to scrape, from flags, variables and the TOML file to checked values.

mod argument;
mod endpoint;
mod file;

pub use argument::{add_arguments, add_endpoint};
pub use endpoint::{EndpointName, EndpointSpec, Source, TargetOptions, TargetSpec};
pub use file::{EndpointTable, read_toml, without_quoted_value};
