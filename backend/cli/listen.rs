//! The `--listen` flag.

use std::io::ErrorKind;

use anyhow::{Result, anyhow};
use tokio::net::TcpListener;

const DEFAULT_ADDRESS: &str = "127.0.0.1:8790";

#[derive(Clone, clap::Args)]
pub struct Listen {
    /// Where to serve the pages. Any address but loopback requires sign-in [default: 127.0.0.1:8790]
    #[arg(long = "listen", env = "INFERSCOPE_LISTEN", value_name = "ADDR")]
    address: Option<String>,
}

impl Listen {
    pub async fn bind(&self, from_file: Option<&str>) -> Result<TcpListener> {
        let address = complete(self.address.as_deref().or(from_file).unwrap_or(DEFAULT_ADDRESS));
        TcpListener::bind(&address).await.map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => {
                anyhow!("{address} is already in use; stop what listens there, or choose another port with --listen")
            }
            ErrorKind::PermissionDenied => {
                anyhow!("this user may not listen on {address}; choose a port above 1023 with --listen")
            }
            _ => anyhow!("cannot listen on {address:?} ({error}); give --listen an address of this machine, like {DEFAULT_ADDRESS}"),
        })
    }
}

/// Turns `8790`, `:8790`, `0.0.0.0` or `http://localhost:8790/` into a full `host:port`.
fn complete(typed: &str) -> String {
    let typed = typed.trim().trim_start_matches("http://").trim_end_matches('/');
    match typed.rsplit_once(':') {
        None if typed.parse::<u32>().is_ok() => format!("127.0.0.1:{typed}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some((_, port)) if !port.ends_with(']') => typed.to_owned(),
        _ => format!("{typed}:8790"),
    }
}
