//! Receiving traces, and storing their request spans as records.

use std::collections::HashMap;
use std::io::Read;

use anyhow::Context;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{EndpointReader, Service, ServiceError, ServiceResult};
use crate::requests::{Encoding, ExportError, LayerFilter, MAX_EXPORT_BYTES, RequestSpan, read_export};
use crate::signal::{Label, Role};

/// Decoding takes a core and up to a few times `MAX_EXPORT_BYTES`, so further exports wait their turn.
const MAX_EXPORTS_AT_ONCE: usize = 2;

pub struct Export {
    pub body: Bytes,
    pub encoding: Encoding,
    pub is_gzipped: bool,
}

/// Why an export was not stored.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error(transparent)]
    Service(#[from] ServiceError),
}

pub(super) struct TraceReceiver {
    turns: Semaphore,
    layers: Mutex<LayerFilter>,
}

impl Default for TraceReceiver {
    fn default() -> Self {
        Self { turns: Semaphore::new(MAX_EXPORTS_AT_ONCE), layers: Mutex::default() }
    }
}

impl Export {
    fn spans(&self) -> Result<Vec<RequestSpan>, ExportError> {
        if !self.is_gzipped {
            return read_export(&self.body, self.encoding);
        }
        let mut unpacked = Vec::new();
        let mut decoder = flate2::read::MultiGzDecoder::new(&self.body[..]).take(MAX_EXPORT_BYTES as u64 + 1);
        decoder.read_to_end(&mut unpacked).map_err(|_| ExportError::Malformed)?;
        read_export(&unpacked, self.encoding)
    }
}

impl Service {
    /// Returns once the requests are stored, so that a sender tries again if they could not be. Without
    /// `endpoint`, each span goes to the endpoint that its `service.name` names, or to the only one.
    pub async fn receive_traces(
        &self,
        endpoint: Option<&EndpointReader>,
        export: Export,
    ) -> Result<(), TraceError> {
        let spans = {
            let _turn = self.traces.turns.acquire().await;
            let decoded = tokio::task::spawn_blocking(move || export.spans()).await;
            decoded.context("decoding traces failed").map_err(ServiceError::from)??
        };
        let mut by_service: HashMap<Option<Label>, Vec<RequestSpan>> = HashMap::new();
        for span in spans {
            by_service.entry(span.service.clone().filter(|_| endpoint.is_none())).or_default().push(span);
        }
        // The spans of known services are stored even if the export also holds those of others.
        let mut outcome = Ok(());
        for (service, spans) in by_service {
            let reader = match endpoint {
                Some(reader) => Ok(reader.clone()),
                None => self.endpoint_of_service(service.as_deref()).await,
            };
            match reader {
                Ok(reader) => self.queue_spans(&reader, spans).await?,
                Err(error) => outcome = Err(error),
            }
        }
        self.app.store.flush_requests().await.map_err(|_| cannot_store())?;
        Ok(outcome?)
    }

    async fn endpoint_of_service(&self, service: Option<&str>) -> ServiceResult<EndpointReader> {
        let mut readers = self.readers().await?;
        if let Some(index) = readers.iter().position(|reader| Some(reader.name.as_str()) == service) {
            return Ok(readers.swap_remove(index));
        }
        // An endpoint that only has history does not make the one that is being scraped ambiguous.
        if readers.len() > 1 {
            readers.retain(|reader| reader.health().is_some());
        }
        readers.pop().filter(|_| readers.is_empty()).ok_or_else(|| {
            ServiceError::NotFound(
                "no endpoint has the name of these spans' service; set OTEL_SERVICE_NAME to the endpoint's name".to_owned(),
            )
        })
    }

    /// vLLM's spans name neither their model nor their replica. If the endpoint has only one, it is that.
    async fn queue_spans(&self, reader: &EndpointReader, spans: Vec<RequestSpan>) -> ServiceResult<()> {
        let mut replicas = reader.targets().await?;
        let live = reader.health().map(|health| health.targets);
        replicas.retain(|target| {
            target.facts.role == Role::Replica
                && live.as_ref().is_none_or(|live| live.iter().any(|live| live.name == target.name))
        });
        let replica = the_only(replicas.iter().map(|replica| &replica.name));
        let model = the_only(replicas.iter().flat_map(|replica| &replica.facts.models));
        let mut layers = self.traces.layers.lock();
        for span in spans {
            if layers.admits(reader.id, &span) {
                let mut record = span.record;
                record.model = record.model.or_else(|| model.clone());
                record.replica = replica.clone().or(record.replica);
                if !self.app.store.record_request(reader.id, record) {
                    return Err(cannot_store());
                }
            }
        }
        Ok(())
    }
}

fn the_only<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<Label> {
    let first = names.next()?;
    names.all(|name| name == first).then(|| first.as_str().into())
}

fn cannot_store() -> ServiceError {
    ServiceError::Unavailable("requests cannot be stored just now; send the traces again later".to_owned())
}
