//! From a request to a query that shows this viewer only what they may see.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use tokio::sync::watch;

use crate::app::App;
use crate::query::{BadQuery, Context, Params, Query};
use crate::signal::{EndpointId, Extent, Frame, History, Read, Split, UnixMs};
use crate::web::{Endpoint, Mask, Viewer, WebError, WebResult};

impl From<BadQuery> for WebError {
    fn from(problem: BadQuery) -> Self {
        Self::bad_request(problem)
    }
}

/// Keeps to a share link's range, and turns the name that it has for a replica into the stored one.
pub async fn resolve(
    app: &App,
    viewer: &Viewer,
    endpoint: &Endpoint,
    params: &Params,
) -> WebResult<(Query, Context)> {
    let context = Context {
        now: UnixMs::now(),
        extent: app.history.extent(endpoint.id).await?,
        live: endpoint.health().await?.is_some_and(|health| !health.paused),
        limit: viewer.range_limit(),
    };
    let mut query = Query::resolve(params, &context)?;
    if query.replica.is_some() || query.model.is_some() {
        let targets = endpoint.targets().await?;
        query.check_filters(targets.iter().map(|target| (target.name.as_str(), &*target.facts)));
    }
    if let Some(shown) = &mut query.replica {
        // No target has an empty name.
        *shown = endpoint.mask().await?.stored_target(shown).unwrap_or_default().to_owned();
    }
    Ok((query, context))
}

/// What a data route is asked.
pub struct Question {
    pub endpoint: Endpoint,
    pub query: Query,
    pub context: Context,
    /// Its answers hold no address that the viewer may not see.
    pub history: Arc<dyn History>,
}

impl FromRequestParts<App> for Question {
    type Rejection = WebError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> WebResult<Self> {
        let viewer = Viewer::from_request_parts(parts, app).await?;
        let endpoint = Endpoint::from_request_parts(parts, app).await?;
        let params = Params::from_query(parts.uri.query().unwrap_or_default());
        let (query, context) = resolve(app, &viewer, &endpoint, &params).await?;
        let history = Arc::new(Masked { history: app.history.clone(), mask: endpoint.mask().await? });
        Ok(Self { endpoint, query, context, history })
    }
}

struct Masked {
    history: Arc<dyn History>,
    mask: Mask,
}

#[async_trait]
impl History for Masked {
    async fn read(&self, read: &Read) -> Result<Frame> {
        let mut frame = self.history.read(read).await?;
        for group in &mut frame.groups {
            group.key = match read.by {
                Some(Split::Replica) => self.mask.target(&group.key).to_owned(),
                _ => self.mask.text(&group.key),
            };
        }
        frame.groups.sort_by(|one, other| one.key.cmp(&other.key));
        frame.warnings.iter_mut().for_each(|warning| *warning = self.mask.text(warning));
        Ok(frame)
    }

    async fn extent(&self, endpoint: EndpointId) -> Result<Option<Extent>> {
        self.history.extent(endpoint).await
    }

    fn changes(&self, endpoint: EndpointId) -> watch::Receiver<()> {
        self.history.changes(endpoint)
    }
}
