//! The flags of `import --prometheus`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;

use super::scrapes::Source;
use crate::query::parse_time;
use crate::remote::client::{Access, Api, base_url};
use crate::signal::{TimeRange, UnixMs};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "From Prometheus or VictoriaMetrics")]
pub struct ImportArguments {
    /// Read the samples that this server has scraped, in place of files
    #[arg(long, env = "INFERSCOPE_PROMETHEUS", value_name = "URL", hide_env_values = true)]
    prometheus: Option<String>,

    /// Which series to read, such as '{job="vllm"}'. Each `instance` becomes a target
    #[arg(long = "match", env = "INFERSCOPE_MATCH", value_name = "SELECTOR")]
    selector: Option<String>,

    /// The start: RFC 3339, a date or time in UTC, Unix seconds, or now-30d
    #[arg(long, env = "INFERSCOPE_FROM", value_name = "T")]
    from: Option<String>,

    /// The end [default: now]
    #[arg(long, env = "INFERSCOPE_TO", value_name = "T")]
    to: Option<String>,

    /// A bearer token for the server
    #[arg(long, env = "INFERSCOPE_PROMETHEUS_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    prometheus_token: Option<String>,

    /// A user name for the server, for basic authentication
    #[arg(long, env = "INFERSCOPE_PROMETHEUS_USER", value_name = "NAME")]
    prometheus_user: Option<String>,

    /// That user's password
    #[arg(long, env = "INFERSCOPE_PROMETHEUS_PASSWORD", value_name = "PASSWORD", hide_env_values = true)]
    prometheus_password: Option<String>,

    /// The tenant, sent as X-Scope-OrgID
    #[arg(long, env = "INFERSCOPE_PROMETHEUS_TENANT", value_name = "NAME")]
    prometheus_tenant: Option<String>,

    /// A PEM file of certificates to trust for the server, besides the system's
    #[arg(long, env = "INFERSCOPE_PROMETHEUS_CA_FILE", value_name = "FILE")]
    prometheus_ca_file: Option<PathBuf>,
}

impl ImportArguments {
    pub fn is_given(&self) -> bool {
        self.prometheus.is_some()
    }

    pub(super) fn resolve(&self, now: UnixMs) -> Result<(Source, TimeRange)> {
        let url = self.prometheus.as_deref().context("name the server with --prometheus")?.parse()?;
        let selector =
            self.selector.as_deref().context("say which series to read, such as --match '{job=\"vllm\"}'")?;
        let from = self.from.as_deref().context("say where to start, such as --from now-30d")?;
        let time = |text| parse_time(text, &TimeZone::UTC, now);
        let (from, to) = (time(from)?.max(UnixMs(0)), self.to.as_deref().map_or(Ok(now), time)?.min(now));
        ensure!(from < to, "--from ({from}) must be before --to ({to}), which is now at the latest");
        let access = Access {
            token: self.prometheus_token.as_deref().map(|token| token.trim().into()),
            user: self.prometheus_user.clone(),
            password: self.prometheus_password.clone().map(Into::into),
            tenant: self.prometheus_tenant.clone(),
            tenant_header: None,
            ca_file: self.prometheus_ca_file.clone(),
        };
        let source = Source { api: Api::new(base_url(&url), &access)?, selector: selector.parse()? };
        Ok((source, TimeRange::new(from, to)))
    }
}
