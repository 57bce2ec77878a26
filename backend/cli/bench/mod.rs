//! `inferscope bench`.

mod report;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use secrecy::SecretString;

use self::report::ProgressLog;
use super::export::find_endpoint;
use super::signals::Signals;
use super::target_flags::TargetFlags;
use crate::config::{EndpointSpec, Source, TargetSpec};
use crate::input::{Credential, bare_token};
use crate::load_test::{Options, Plan, Run, State, rate_text};
use crate::service::load_test_runs::RunningLoadTest;
use crate::service::locations::Location;
use crate::service::{EndpointReader, Service};
use crate::store::{DATABASE_FILE, Open};

/// Send an endpoint rising load, and say how much it can take and what limits it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscope bench localhost:8000 --ttft 1s
  inferscope bench llama --preset recent --rate 2,4,8 --for 2m
  inferscope bench localhost:8000 --rate 5 --require 5 --json")]
pub struct Arguments {
    /// An OpenAI-compatible server, or the name of an endpoint in the data folder, where the run is then stored
    #[arg(value_name = "URL|NAME")]
    target: String,
    #[command(flatten)]
    options: Options,
    /// The server's API key. Other users can see flags, so prefer the variable
    #[arg(long, env = "INFERSCOPE_API_KEY", value_name = "KEY", hide_env_values = true)]
    api_key: Option<SecretString>,
    #[command(flatten)]
    data: super::DataFolder,
    /// Print the run as JSON
    #[arg(long, env = "INFERSCOPE_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    flags: TargetFlags,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let (plan, target) = (Plan::new(arguments.options.clone())?, arguments.target.trim());
    let required = plan.require;
    let run = match arguments.folder_of_name(target).await? {
        Some(folder) => {
            let test = async |service: &Service| arguments.test_endpoint(service, target, plan).await;
            Service::with_data_folder(&folder, Open::Writer, test).await?
        }
        None => arguments.test_url(target, plan).await?,
    };

    let has_results = run.steps.iter().any(|step| step.failed < step.requests);
    if arguments.json {
        super::output::line(serde_json::to_string_pretty(&run)?)?;
    } else if !run.steps.is_empty() {
        super::output::line(report::describe(&run)?)?;
    }
    if run.state == State::Failed && !has_results {
        eprintln!("error: {}", run.stopped.unwrap_or_default());
        return Ok(ExitCode::FAILURE);
    }
    if run.steps.is_empty() {
        eprintln!("{}", run.summary);
    }
    if let Some(required) = required.filter(|required| run.holds_per_s < Some(*required)) {
        eprintln!("error: the required {} did not hold", rate_text(required));
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    /// Returns the data folder if the target is an endpoint's name, and `None` if it is a URL.
    ///
    /// An endpoint that was given no name is called `host:port`, so an address may be a name too.
    async fn folder_of_name(&self, target: &str) -> Result<Option<std::path::PathBuf>> {
        if target.contains("://") {
            return Ok(None);
        }
        let folder = self.data.path().ok().filter(|folder| folder.join(DATABASE_FILE).exists());
        match folder {
            Some(folder) if !looks_like_an_address(target) || has_live_endpoint(&folder, target).await => {
                Ok(Some(folder))
            }
            None if !looks_like_an_address(target) => anyhow::bail!(
                "there is no endpoint named {target:?}, since the data folder holds none; check --data, or give a URL \
                 such as localhost:8000"
            ),
            _ => Ok(None),
        }
    }

    async fn test_url(&self, url: &str, plan: Plan) -> Result<Run> {
        let mut target = self.flags.target(url)?;
        // Here a path that is not that of the metrics is a proxy's prefix, and not an unusual metrics route.
        if !target.url.metrics().path().ends_with("/metrics") {
            target = self.flags.target(&format!("{}/v1", url.trim_end_matches('/')))?;
        }
        // llama.cpp wants its API key for the metrics too.
        let api_key = self.api_key()?;
        target.options.credential = target.options.credential.or(api_key.clone().map(Credential::Bearer));

        let signals = Signals::listen()?;
        eprintln!(
            "warning: no inferscope server knows of a test of a URL. One that watches this engine will count the load \
             as real traffic, and may send alerts; give the endpoint's name to avoid that."
        );
        eprintln!("{}", plan.describe_limits());
        show_progress(RunningLoadTest::start_unstored(target, api_key, plan)?, signals).await
    }

    async fn test_endpoint(&self, service: &Service, name: &str, plan: Plan) -> Result<Run> {
        let endpoint = find_endpoint(service, name).await?;
        let (spec, source) = self.spec_of(service, &endpoint).await?;
        let signals = Signals::listen()?;
        eprintln!("{}", plan.describe_limits());
        show_progress(
            service.start_load_test_of(&endpoint, spec, source, self.api_key()?, plan).await?,
            signals,
        )
        .await
    }

    async fn spec_of(&self, service: &Service, endpoint: &EndpointReader) -> Result<(EndpointSpec, Source)> {
        Ok(match service.locate(endpoint).await? {
            Location::Managed(spec) => (spec, Source::Managed),
            Location::ConfigFile(spec) => (spec, Source::Config),
            Location::CommandLine(urls) => {
                let targets: Result<Vec<TargetSpec>> =
                    urls.iter().map(|url| self.flags.target(url)).collect();
                (EndpointSpec::new(endpoint.name.parse()?, targets?), Source::Config)
            }
        })
    }

    fn api_key(&self) -> Result<Option<SecretString>> {
        self.api_key.as_ref().map(bare_token).transpose()
    }
}

/// A mistyped name such as `llama-3.3-70b` must not be taken for a host and sent load.
fn looks_like_an_address(text: &str) -> bool {
    let ends_in_domain = text.rsplit_once('.').is_some_and(|(_, end)| end.chars().all(char::is_alphabetic));
    text.contains([':', '/'])
        || text == "localhost"
        || ends_in_domain
        || text.parse::<std::net::IpAddr>().is_ok()
}

/// A folder that cannot be read is no reason to refuse a URL.
async fn has_live_endpoint(folder: &Path, name: &str) -> bool {
    let find = async |service: &Service| anyhow::Ok(service.locate(&service.reader(name).await?).await?);
    Service::with_data_folder(folder, Open::Reader, find).await.is_ok()
}

/// Shows the test's progress until it ends. Any signal cancels it, a closed terminal's too.
async fn show_progress(mut test: RunningLoadTest, mut signals: Signals) -> Result<Run> {
    let mut log = ProgressLog::new()?;
    loop {
        let run = test.updates.borrow_and_update().clone();
        log.show(&run);
        if !run.is_running() {
            return Ok(run);
        }
        tokio::select! {
            changed = test.updates.changed() => changed.context("the test stopped unexpectedly")?,
            _ = signals.next() => test.cancel.cancel(),
        }
    }
}
