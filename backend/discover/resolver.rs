//! DNS look-ups that tell "there is no such name" from "the name could not be looked up".

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use hickory_resolver::system_conf::read_system_conf;

/// Walks the search list itself. Hickory reports only how the last candidate fared, so a server
/// failure for the right name would be hidden by "no such name" for a later one.
pub struct Resolver {
    hickory: TokioResolver,
    search_domains: Vec<Name>,
    /// A name with at least this many dots is tried as it is before the search domains are.
    ndots: usize,
}

impl Resolver {
    /// Asks `name_server`, or else follows the system's settings.
    pub fn new(name_server: Option<SocketAddr>) -> Result<Self> {
        match name_server {
            Some(address) => Self::with_search_list(address, Vec::new()),
            None => read_system_conf().map(|(config, options)| Self::from_config(config, options))?,
        }
    }

    pub fn with_search_list(name_server: SocketAddr, search_domains: Vec<Name>) -> Result<Self> {
        let mut server = NameServerConfig::udp_and_tcp(name_server.ip());
        for connection in &mut server.connections {
            connection.port = name_server.port();
        }
        Self::from_config(
            ResolverConfig::from_parts(None, search_domains, vec![server]),
            ResolverOpts::default(),
        )
    }

    fn from_config(config: ResolverConfig, options: ResolverOpts) -> Result<Self> {
        let search_domains = config.domain().into_iter().chain(config.search()).cloned().collect();
        let ndots = options.ndots;
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        Ok(Self { hickory: builder.with_options(options).build()?, search_domains, ndots })
    }

    /// Gives IPv6 addresses only where there is no IPv4 one, since a replica that has both would be
    /// counted twice.
    pub async fn addresses(&self, name: &Name) -> Result<Vec<IpAddr>> {
        let mut found = self.records(name, RecordType::A).await?;
        if !found.iter().any(|record| record.ip_addr().is_some()) {
            found = self.records(name, RecordType::AAAA).await?;
        }
        Ok(found.iter().filter_map(RData::ip_addr).collect())
    }

    /// Gives the records of the first candidate that has any. The list is empty only if the server said
    /// of every candidate that it has none, which is how a Service with no pods answers.
    pub async fn records(&self, name: &Name, kind: RecordType) -> Result<Vec<RData>> {
        let mut first_failure = None;
        for candidate in self.candidates(name) {
            match self.hickory.lookup(candidate, kind).await {
                Ok(lookup) => return Ok(lookup.answers().iter().map(|record| record.data.clone()).collect()),
                Err(error) if error.is_no_records_found() => {}
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        first_failure.map_or(Ok(Vec::new()), |error| Err(error.into()))
    }

    /// The fully qualified names that `name` may mean, in the order in which they are tried.
    fn candidates(&self, name: &Name) -> Vec<Name> {
        let mut absolute = name.clone();
        absolute.set_fqdn(true);
        if name.is_fqdn() {
            return vec![absolute];
        }
        let within = |domain: &Name| name.clone().append_domain(domain).ok();
        let mut candidates: Vec<Name> = self.search_domains.iter().filter_map(within).collect();
        let is_tried_first = usize::from(name.num_labels()) > self.ndots || name.is_localhost();
        candidates.insert(if is_tried_first { 0 } else { candidates.len() }, absolute);
        candidates
    }
}
