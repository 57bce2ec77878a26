//! The `--listen` flag.

use anyhow::Result;
use tokio::net::TcpListener;

use crate::net;

const DEFAULT_ADDRESS: &str = "127.0.0.1:8790";

#[derive(Clone, clap::Args)]
pub struct Listen {
    /// Where to serve the pages. Any address but loopback requires sign-in [default: 127.0.0.1:8790]
    #[arg(long = "listen", env = "INFERSCOPE_LISTEN", value_name = "ADDR")]
    address: Option<String>,
}

impl Listen {
    pub async fn bind(&self, from_file: Option<&str>) -> Result<TcpListener> {
        let typed = self.address.as_deref().or(from_file).unwrap_or(DEFAULT_ADDRESS);
        net::listen(&net::listen_address(typed, Some(8790)), "--listen").await
    }
}
