//! What `status`, `incidents` and `usage` share: they ask a data folder or a server, and print the answer.
//!
//! Both give the JSON of the API, and the tables are written from that, so the two cannot differ.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

use super::output;
use crate::input::{ServiceUrl, bare_token};
use crate::net;
use crate::service::{Service, ServiceResult};
use crate::store::Open;
use crate::text::Unit;
use crate::usage::Currency;

const TIMEOUT: Duration = Duration::from_secs(120);
const WATCH_EVERY: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Asking {
    #[command(flatten)]
    data: super::DataFolder,
    /// Ask the server at this URL, and not a data folder
    #[arg(long, env = "INFERSCOPE_SERVER", value_name = "URL", hide_env_values = true)]
    server: Option<String>,
    /// The server's API token, where it needs one
    #[arg(long, env = "INFERSCOPE_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print JSON
    #[arg(long, env = "INFERSCOPE_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    /// Print it again every two seconds, until interrupted
    #[arg(long, env = "INFERSCOPE_WATCH", value_parser = clap::builder::BoolishValueParser::new())]
    watch: bool,
}

/// The flags that choose a range.
#[derive(clap::Args)]
pub struct RangeFlags {
    /// The start: a date, a time, today, yesterday or now-6h
    #[arg(long, env = "INFERSCOPE_FROM", value_name = "T")]
    pub from: Option<String>,
    /// The end, which is not included [default: now]
    #[arg(long, env = "INFERSCOPE_TO", value_name = "T")]
    pub to: Option<String>,
    /// The time zone of the times written and of where days begin [default: UTC]
    #[arg(long, env = "INFERSCOPE_TZ", value_name = "ZONE")]
    pub tz: Option<String>,
}

impl Asking {
    /// Prints the answer and returns it. With `--watch`, it goes on until nobody reads any more.
    ///
    /// `route` lies under `/api/v1/`, and `ask_folder` must give what that route does.
    pub async fn show(
        &self,
        route: &str,
        params: &impl Serialize,
        ask_folder: impl AsyncFn(&Service) -> ServiceResult<Value>,
        describe: fn(&Value) -> String,
    ) -> Result<Value> {
        let mut answer = self.ask(route, params, &ask_folder).await?;
        loop {
            if self.watch {
                clear_terminal()?;
            }
            if !self.print(&answer, describe)? || !self.watch {
                return Ok(answer);
            }
            // A server that restarts must not end the watch, and an old table must not pass for a fresh one.
            answer = loop {
                tokio::time::sleep(WATCH_EVERY).await;
                match self.ask(route, params, &ask_folder).await {
                    Ok(answer) => break answer,
                    Err(error) => clear_terminal().map(|()| eprintln!("error: {error:#}"))?,
                }
            };
        }
    }

    async fn ask(
        &self,
        route: &str,
        params: &impl Serialize,
        ask_folder: &impl AsyncFn(&Service) -> ServiceResult<Value>,
    ) -> Result<Value> {
        match &self.server {
            Some(server) => self.ask_server(&server.parse()?, route, params).await,
            None => {
                let command = async |service: &Service| Ok(ask_folder(service).await?);
                Service::with_data_folder(&self.data.path()?, Open::Reader, command).await
            }
        }
    }

    /// Prints the JSON, or else what `describe` makes of it. It returns false if nobody reads any more.
    fn print(&self, answer: &Value, describe: impl FnOnce(&Value) -> String) -> Result<bool> {
        let warnings = list(&answer["warnings"]).iter().map(text);
        let text = if self.json { serde_json::to_string_pretty(answer)? } else { describe(answer) };
        let is_read = output::write(format!("{}\n", text.trim_end()).as_bytes())?;
        warnings.for_each(|warning| eprintln!("warning: {warning}"));
        Ok(is_read)
    }

    async fn ask_server(&self, server: &ServiceUrl, route: &str, params: &impl Serialize) -> Result<Value> {
        let root = server.expose().path().trim_end_matches('/').trim_end_matches("/api/v1");
        let mut url = server.with_path(&format!("{root}/api/v1/{route}")).expose().clone();
        url.set_query(None);
        let mut request = net::client_builder(&url).timeout(TIMEOUT).build()?.get(url).query(params);
        if let Some(token) = &self.token {
            request = request.bearer_auth(bare_token(&SecretString::from(token.as_str()))?.expose_secret());
        }
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response = response.with_context(|| format!("cannot reach {server}; check --server"))?;
        let status = response.status();
        let body = net::read_body(response, MAX_REPLY_BYTES).await;
        let body = body.map_err(|_| anyhow!("the reply of {server} broke off or is too long"))?;
        match serde_json::from_slice::<Value>(&body).ok().filter(Value::is_object) {
            Some(answer) if status.is_success() => Ok(answer),
            _ if status == reqwest::StatusCode::UNAUTHORIZED => {
                bail!(
                    "{server} needs a valid API token; give one with --token, or make one with `inferscope token add`"
                )
            }
            Some(answer) if answer["error"].is_string() => bail!("{server}: {}", text(&answer["error"])),
            _ => bail!("{server} answered {status}, and not as inferscope does; check --server"),
        }
    }
}

/// Empties a terminal before its content is written again. Other output is only ever added to.
fn clear_terminal() -> Result<()> {
    if std::io::stdout().is_terminal() {
        output::write(b"\x1b[H\x1b[2J")?;
    }
    Ok(())
}

/// Lines up the cells of each column.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(2);
    // Writing to a vector cannot fail.
    rows.into_iter().for_each(|cells| drop(writeln!(writer, "{}", cells.join("\t"))));
    let text = String::from_utf8(writer.into_inner().unwrap_or_default()).unwrap_or_default();
    text.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

pub fn headings(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_uppercase()).collect()
}

/// Names come from engines and clients, so none may hold a character that a terminal would act on.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace(char::is_control, " ")
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn figure(value: &Value, unit: Unit) -> String {
    unit.format_or_dash(value.as_f64())
}

pub fn whole(value: &Value) -> String {
    value.as_f64().map_or_else(|| "–".to_owned(), |count| crate::text::thousands(count.round() as u64))
}

pub fn currency(answer: &Value) -> Currency {
    text(&answer["currency"]).try_into().unwrap_or_default()
}

/// An RFC 3339 time without its seconds: `2026-03-01 14:30Z`.
pub fn minute(value: &Value) -> String {
    let time = text(value);
    let Some((start, rest)) = time.split_at_checked("2026-03-01T14:30".len()) else { return time };
    let offset = rest.trim_start_matches(|letter: char| letter.is_ascii_digit() || ":.".contains(letter));
    format!("{}{offset}", start.replace('T', " "))
}
