//! Reads the `[NAME=]URL` arguments of the command line.

use anyhow::{Context, Result, ensure};

use super::{EndpointName, EndpointSpec, TargetOptions, TargetSpec};
use crate::input::TargetUrl;

/// Adds each argument's target to the endpoint of its name, creating that where needed.
pub fn add_arguments(
    endpoints: &mut Vec<EndpointSpec>,
    arguments: &[String],
    options: &TargetOptions,
) -> Result<()> {
    for (index, argument) in arguments.iter().enumerate() {
        let (name, url) = split(argument).with_context(|| format!("target {}", index + 1))?;
        let target = TargetSpec { url, name: None, options: options.clone() };
        add_endpoint(endpoints, EndpointSpec::new(name, vec![target]))?;
    }
    Ok(())
}

/// The same name given twice makes one endpoint with the targets of both.
pub fn add_endpoint(endpoints: &mut Vec<EndpointSpec>, mut added: EndpointSpec) -> Result<()> {
    let targets = std::mem::take(&mut added.targets);
    let endpoint = match endpoints.iter().position(|endpoint| endpoint.name == added.name) {
        Some(index) => {
            let endpoint = &mut endpoints[index];
            endpoint.discovery.append(&mut added.discovery);
            endpoint.prices = endpoint.prices.take().or(added.prices);
            endpoint.api_prices = endpoint.api_prices.or(added.api_prices);
            endpoint
        }
        None => endpoints.push_mut(added),
    };
    for target in targets {
        let (key, name) = (target.key(), target.display_name());
        // A header or a proxy can lead to another server, but only a name can tell the two apart.
        let is_repeat = |held: &&TargetSpec| {
            let (ours, theirs) = (&target.options, &held.options);
            let is_same_server = ours.headers == theirs.headers && ours.proxy == theirs.proxy;
            held.url == target.url && ours.read == theirs.read && (is_same_server || held.key() == key)
        };
        match endpoint.targets.iter().find(is_repeat) {
            Some(_) => tracing::warn!(
                "{name:?} is given twice for {:?}, and is scraped once",
                endpoint.name.as_str()
            ),
            None => {
                ensure!(
                    endpoint.targets.iter().all(|held| held.key() != key),
                    "two targets of {:?} are both {name:?}; give each its own name in a config file",
                    endpoint.name.as_str()
                );
                endpoint.targets.push(target);
            }
        }
    }
    Ok(())
}

fn split(argument: &str) -> Result<(EndpointName, TargetUrl)> {
    // A name may hold `=` and so may a URL, in its query or password. The name ends at the last `=`
    // before the URL's scheme, query or login.
    let url_marker =
        ["://", "?", "@"].iter().find_map(|marker| argument.find(marker)).unwrap_or(argument.len());
    let named = argument[..url_marker].rfind('=').map(|end| (&argument[..end], &argument[end + 1..]));
    let named = named.or_else(|| argument.split_once('=').filter(|(name, _)| !name.contains([':', '/'])));
    let url: TargetUrl = named.map_or(argument, |(_, url)| url).parse()?;
    let name = named.map_or_else(|| url.authority().parse(), |(name, _)| name.parse())?;
    Ok((name, url))
}
