//! Serves simulations over HTTP, in real time.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::clients::Recorder;
use super::render::Target;
use super::simulation::Simulation;
use crate::config::TargetSpec;
use crate::signal::UnixMs;

/// Serves each target on a loopback port, under its name, until the runtime ends.
pub async fn serve(simulation: Simulation, recorder: Option<Arc<Recorder>>) -> Result<Vec<TargetSpec>> {
    let listener =
        TcpListener::bind("127.0.0.1:0").await.context("cannot open a loopback port for the demo")?;
    let address = listener.local_addr()?;
    let targets = simulation.targets();
    let simulation = Arc::new(Mutex::new(simulation));
    let (mut router, mut specs) = (Router::new(), Vec::new());
    for (name, target) in targets {
        let (simulation, recorder) = (simulation.clone(), recorder.clone());
        let handler = async move |Path(route): Path<String>| {
            let simulation = &mut simulation.lock();
            let reply = reply(simulation, target, &route);
            recorder.inspect(|recorder| recorder.record(simulation));
            reply
        };
        router = router.route(&format!("/{name}/{{*route}}"), get(handler));
        let url = format!("http://{address}/{name}/metrics").parse()?;
        specs.push(TargetSpec { name: Some(name), ..TargetSpec::new(url) });
    }
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(specs)
}

fn reply(simulation: &mut Simulation, target: Target, route: &str) -> Response {
    let Ok(replies) = simulation.scrape(target, UnixMs::now()) else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    match replies.into_iter().find(|reply| reply.path.strip_prefix('/') == Some(route)) {
        Some(reply) => ([(header::CONTENT_TYPE, reply.content_type)], reply.body).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
