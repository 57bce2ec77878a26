//! The form that starts a load test, and the button that cancels one.

use std::collections::BTreeMap;

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;
use serde_json::Value;

use crate::load_test::{Options, Plan};
use crate::service::Service;
use crate::web::pages::{Layout, Tab};
use crate::web::{Endpoint, Viewer, WebError, WebResult, render};

/// This hidden field holds the time at which the form was shown. A form that is sent twice starts one test,
/// so without it the same options could not be sent again later.
const SHOWN_AT: &str = "shown_at";

/// What was typed, by the name of the API's key.
type Typed = BTreeMap<String, String>;

#[derive(Template)]
#[template(path = "capacity/new.html")]
struct FormPage {
    layout: Layout,
    endpoint: Endpoint,
    typed: Typed,
    default_limits: String,
    problem: Option<String>,
}

impl FormPage {
    const PRESETS: [(&str, &str); 3] = [
        ("chat", "Chat: 3,000 tokens in, 100 out"),
        ("long-context", "Long context: 50,000 in, mostly shared"),
        ("recent", "Like this endpoint's last day"),
    ];

    fn new(layout: Layout, endpoint: Endpoint, typed: Typed, problem: Option<String>) -> WebResult<Self> {
        let default_limits = Plan::new(Options::default())?.describe_limits();
        Ok(Self { layout, endpoint, typed, default_limits, problem })
    }

    fn is_duration(&self, key: &str) -> bool {
        matches!(key, "ttft" | "tpot" | "for")
    }

    fn is_preset(&self, preset: &str) -> bool {
        self.value("preset") == preset
    }

    fn value(&self, key: &str) -> &str {
        self.typed.get(key).map_or("", String::as_str)
    }
}

pub async fn page(layout: Layout, endpoint: Endpoint) -> WebResult<Html<String>> {
    render(&FormPage::new(layout, endpoint, Typed::new(), None)?)
}

/// An empty field is left out, so that it takes its default.
fn plan_of(typed: &Typed) -> WebResult<Plan> {
    let given = typed.iter().filter(|(key, text)| *key != SHOWN_AT && !text.trim().is_empty());
    let keys = given.map(|(key, text)| (key.clone(), Value::from(text.trim()))).collect();
    let options = Options::deserialize(Value::Object(keys)).map_err(WebError::bad_request)?;
    Plan::new(options).map_err(WebError::bad_request)
}

pub async fn start(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(typed): Form<Typed>,
) -> WebResult<Response> {
    let started = async { WebResult::Ok(service.start_load_test(&endpoint, plan_of(&typed)?).await?) };
    match started.await {
        Ok(_) => Ok(to_the_tab(&layout.viewer, &endpoint).into_response()),
        Err(error) => {
            let page = FormPage::new(layout, endpoint, typed, Some(error.message))?;
            Ok((error.status, render(&page)?).into_response())
        }
    }
}

#[derive(Deserialize)]
pub struct ChosenRun {
    id: i64,
}

pub async fn cancel(
    State(service): State<Service>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(run): Form<ChosenRun>,
) -> WebResult<Redirect> {
    service.cancel_load_test(&endpoint, run.id).await?;
    Ok(to_the_tab(&viewer, &endpoint))
}

fn to_the_tab(viewer: &Viewer, endpoint: &Endpoint) -> Redirect {
    viewer.redirect(&format!("{}{}", endpoint.path(), Tab::Capacity.path()))
}
