//! The flags of `serve` that turn on request records: `--tap` and `--otlp-listen`.

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;

use crate::config::{EndpointSpec, tap_address};
use crate::net;

/// OTLP's usual port for gRPC.
const DEFAULT_OTLP_PORT: u16 = 4317;

#[derive(Clone, clap::Args)]
pub struct RequestFlags {
    /// Listen here with a proxy that passes requests to the engine and records each. NAME is the endpoint's, and may be left out if there is only one
    #[arg(long, env = "INFERSCOPE_TAP", value_name = "[NAME=]ADDR", value_delimiter = ',')]
    tap: Vec<String>,

    /// Receive the engines' traces here, over gRPC and over HTTP at /v1/traces
    #[arg(long, env = "INFERSCOPE_OTLP_LISTEN", value_name = "ADDR")]
    otlp_listen: Option<String>,
}

impl RequestFlags {
    /// Gives the endpoints their taps. A flag overrides the config file's `tap`.
    pub fn add_taps(&self, endpoints: &mut [EndpointSpec]) -> Result<()> {
        for typed in self.tap.iter().filter(|typed| !typed.trim().is_empty()) {
            let (name, address) = typed
                .rsplit_once('=')
                .map_or((None, typed.as_str()), |(name, address)| (Some(name.trim()), address));
            let endpoint = match (name, &mut *endpoints) {
                (Some(name), all) => (all.iter_mut().find(|endpoint| endpoint.name.as_str() == name))
                    .with_context(|| {
                        format!(
                            "--tap names {name:?}, but no argument and no config file defines that endpoint"
                        )
                    })?,
                (None, [only]) => only,
                (None, []) => bail!(
                    "--tap needs an engine to pass requests to, as in `serve localhost:11434 --tap 11435`"
                ),
                (None, [first, ..]) => {
                    bail!("there are several endpoints, so name one, as in --tap {}={address}", first.name)
                }
            };
            endpoint.inference.tap = Some(tap_address(address).context("--tap")?);
        }
        Ok(())
    }

    pub async fn bind_otlp(&self, from_file: Option<&str>) -> Result<Option<TcpListener>> {
        let Some(typed) = self.otlp_listen.as_deref().or(from_file) else { return Ok(None) };
        let listener =
            net::listen(&net::listen_address(typed, Some(DEFAULT_OTLP_PORT)), "--otlp-listen").await?;
        tracing::info!("receiving traces on {}", listener.local_addr()?);
        Ok(Some(listener))
    }
}
