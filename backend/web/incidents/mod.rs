//! Incidents, objectives, headroom, comparisons and alerts, as pages and in the API.

pub(super) mod card;
mod comparison;
mod filters;
mod headroom;
mod list;
mod objectives;
mod page;
mod receivers;
mod rules;
mod section;

use utoipa_axum::routes;

pub(super) use self::section::{Section, SectionLinks};
use super::{Access, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .api(Access::Shared, routes!(list::list_incidents))
        .api(Access::Admin, routes!(list::acknowledge_incident))
        .api(Access::Shared, routes!(objectives::list_objectives))
        .api(Access::Admin, routes!(objectives::add_objective))
        .api(Access::Admin, routes!(objectives::remove_objective))
        .api(Access::Shared, routes!(headroom::get_headroom))
        .api(Access::Shared, routes!(comparison::get_comparison))
        .api(Access::Admin, routes!(rules::add_mute))
        .api(Access::Admin, routes!(rules::remove_mute))
        .get("/endpoints/{name}/incidents", Access::Shared, page::show)
        .post("/endpoints/{name}/incidents/acknowledge", Access::Admin, list::acknowledge_by_form)
        .get("/endpoints/{name}/objectives", Access::Shared, objectives::page)
        .post("/endpoints/{name}/objectives", Access::Admin, objectives::add_by_form)
        .post_once("/endpoints/{name}/objectives/remove", Access::Admin, objectives::remove_by_form)
        .get("/endpoints/{name}/headroom", Access::Shared, headroom::page)
        .get("/endpoints/{name}/comparison", Access::Shared, comparison::page)
        .get("/endpoints/{name}/alerts", Access::Viewer, rules::page)
        .post("/endpoints/{name}/alerts/rules", Access::Admin, rules::add_rule_by_form)
        .post_once("/endpoints/{name}/alerts/rules/remove", Access::Admin, rules::remove_rule_by_form)
        .post_once("/endpoints/{name}/alerts/mutes", Access::Admin, rules::add_mute_by_form)
        .post_once("/endpoints/{name}/alerts/mutes/remove", Access::Admin, rules::remove_mute_by_form)
        .get("/settings/alerts", Access::Admin, receivers::page)
        .post("/settings/alerts", Access::Admin, receivers::add)
        .post("/settings/alerts/summary", Access::Admin, receivers::choose_summary)
        .post("/settings/alerts/test", Access::Admin, receivers::test)
        .post_once("/settings/alerts/remove", Access::Admin, receivers::remove)
}
