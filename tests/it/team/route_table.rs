//! Every route, tried as everyone. A new route needs a row here.

use std::collections::BTreeSet;

use inferscope::web::Routes;
use reqwest::Response;

use super::fixture::{As, Team, header};
use Least::{Admin, Nobody, ShareLink, Viewer};

/// The least that a route lets in.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Least {
    Nobody,
    ShareLink,
    Viewer,
    Admin,
}

const ROUTES: &[(&str, Least)] = &[
    // The service
    ("GET /healthz", Nobody),
    ("GET /readyz", Nobody),
    ("GET /metrics", Viewer),
    ("GET /api/v1/openapi.json", Nobody),
    // Numbers
    ("GET /api/v1/endpoints/{name}/series", ShareLink),
    ("GET /api/v1/endpoints/{name}/summary", ShareLink),
    ("GET /api/v1/endpoints/{name}/export.csv", ShareLink),
    // Pages
    ("GET /assets/{version}/{file}", Nobody),
    ("GET /", Viewer),
    ("GET /live", Viewer),
    ("GET /status", Viewer),
    ("GET /api/v1/endpoints", Viewer),
    ("GET /endpoints/{name}", ShareLink),
    ("GET /endpoints/{name}/replicas", ShareLink),
    ("GET /endpoints/{name}/export", ShareLink),
    ("GET /endpoints/{name}/header", ShareLink),
    ("GET /duration", Viewer),
    ("PUT /api/v1/endpoints/{name}/pins/{panel}", Admin),
    ("DELETE /api/v1/endpoints/{name}/pins/{panel}", Admin),
    ("GET /api/v1/endpoints/{name}/live", ShareLink),
    ("GET /api/v1/endpoints/{name}/charts/{panel}", ShareLink),
    ("GET /api/v1/endpoints/{name}/notes", ShareLink),
    ("POST /api/v1/endpoints/{name}/notes", Admin),
    ("DELETE /api/v1/endpoints/{name}/notes/{id}", Admin),
    // Requests
    ("GET /endpoints/{name}/requests", ShareLink),
    ("GET /api/v1/endpoints/{name}/requests", ShareLink),
    ("GET /api/v1/endpoints/{name}/requests.csv", ShareLink),
    ("POST /api/v1/endpoints/{name}/traces", Admin),
    ("GET /api/v1/clients", Viewer),
    ("PUT /api/v1/clients", Admin),
    ("POST /endpoints/{name}/settings/inference", Admin),
    // Incidents and alerts
    ("GET /api/v1/endpoints/{name}/incidents", ShareLink),
    ("POST /api/v1/endpoints/{name}/incidents/{id}/acknowledge", Admin),
    ("GET /api/v1/endpoints/{name}/objectives", ShareLink),
    ("POST /api/v1/endpoints/{name}/objectives", Admin),
    ("DELETE /api/v1/endpoints/{name}/objectives/{id}", Admin),
    ("GET /api/v1/endpoints/{name}/headroom", ShareLink),
    ("GET /api/v1/endpoints/{name}/comparison", ShareLink),
    ("POST /api/v1/endpoints/{name}/mutes", Admin),
    ("DELETE /api/v1/endpoints/{name}/mutes/{id}", Admin),
    ("GET /endpoints/{name}/incidents", ShareLink),
    ("POST /endpoints/{name}/incidents/acknowledge", Admin),
    ("GET /endpoints/{name}/objectives", ShareLink),
    ("POST /endpoints/{name}/objectives", Admin),
    ("POST /endpoints/{name}/objectives/remove", Admin),
    ("GET /endpoints/{name}/headroom", ShareLink),
    ("GET /endpoints/{name}/comparison", ShareLink),
    ("GET /endpoints/{name}/alerts", Viewer),
    ("POST /endpoints/{name}/alerts/rules", Admin),
    ("POST /endpoints/{name}/alerts/rules/remove", Admin),
    ("POST /endpoints/{name}/alerts/mutes", Admin),
    ("POST /endpoints/{name}/alerts/mutes/remove", Admin),
    ("GET /settings/alerts", Admin),
    ("POST /settings/alerts", Admin),
    ("POST /settings/alerts/test", Admin),
    ("POST /settings/alerts/remove", Admin),
    ("POST /settings/alerts/summary", Admin),
    // The whole fleet, usage and cost
    ("GET /api/v1/status", Viewer),
    ("GET /api/v1/incidents", Viewer),
    ("GET /incidents", Viewer),
    ("GET /incidents/live", Viewer),
    ("GET /api/v1/usage", Viewer),
    ("GET /api/v1/usage.csv", Viewer),
    ("GET /usage", Viewer),
    ("POST /endpoints/{name}/settings/prices", Admin),
    ("POST /endpoints/{name}/settings/prices/remove", Admin),
    ("POST /endpoints/{name}/settings/api-prices", Admin),
    // Load tests
    ("GET /api/v1/endpoints/{name}/load-tests", ShareLink),
    ("POST /api/v1/endpoints/{name}/load-tests", Admin),
    ("GET /api/v1/endpoints/{name}/load-tests/{id}", ShareLink),
    ("GET /api/v1/endpoints/{name}/load-tests/{id}/steps.csv", ShareLink),
    ("POST /api/v1/endpoints/{name}/load-tests/{id}/cancel", Admin),
    ("GET /endpoints/{name}/capacity", ShareLink),
    ("GET /endpoints/{name}/capacity/new", Admin),
    ("POST /endpoints/{name}/capacity/new", Admin),
    ("POST /endpoints/{name}/capacity/cancel", Admin),
    // Access
    ("GET /setup", Nobody),
    ("POST /setup", Nobody),
    ("GET /sign-in", Nobody),
    ("POST /sign-in", Nobody),
    ("GET /sign-in/oidc", Nobody),
    ("GET /sign-in/oidc/callback", Nobody),
    ("GET /account", Viewer),
    ("POST /account", Viewer),
    ("GET /settings/access", Admin),
    ("POST /settings/access/users", Admin),
    ("POST /settings/access/users/change", Admin),
    ("POST /settings/access/oidc-users/remove", Admin),
    ("POST /settings/access/tokens", Admin),
    ("POST /settings/access/tokens/remove", Admin),
    ("POST /settings/access/links/remove", Admin),
    ("GET /endpoints/{name}/share", Admin),
    ("POST /endpoints/{name}/share", Admin),
    // Managing endpoints
    ("GET /settings/endpoints/new", Admin),
    ("POST /settings/endpoints/new", Admin),
    ("GET /endpoints/{name}/settings", Admin),
    ("POST /endpoints/{name}/settings/rename", Admin),
    ("POST /endpoints/{name}/settings/pause", Admin),
    ("POST /endpoints/{name}/settings/this-host", Admin),
    ("POST /endpoints/{name}/settings/remove", Admin),
    ("GET /endpoints/{name}/settings/target", Admin),
    ("POST /endpoints/{name}/settings/target", Admin),
    ("POST /endpoints/{name}/settings/target/check", Admin),
    ("POST /endpoints/{name}/settings/target/remove", Admin),
    ("PUT /api/v1/endpoints/{name}", Admin),
    // These two stay last, as they take away the endpoint and the sessions.
    ("DELETE /api/v1/endpoints/{name}", Admin),
    ("POST /sign-out", Nobody),
];

#[test]
fn every_route_has_a_row() {
    let routed: BTreeSet<String> =
        Routes::all().declared().iter().map(|(method, path)| format!("{method} {path}")).collect();
    let listed: BTreeSet<String> = ROUTES.iter().map(|(route, _)| route.to_string()).collect();
    let unmatched: Vec<_> = routed.symmetric_difference(&listed).collect();
    assert!(unmatched.is_empty(), "these are in only one of the router and the table: {unmatched:#?}");
}

#[tokio::test]
async fn every_route_admits_exactly_those_it_should() {
    let team = Team::serve(&[]);
    team.import("shared");
    team.import("other");
    let admin = team.user("oncall", "admin").await;
    let link = team.share(&admin, "shared", &[]).await;
    let everyone = [
        (As::Nobody, Nobody),
        (As::Header("cookie", "inferscope_session=guessed".into()), Nobody),
        (link.clone(), ShareLink),
        (team.token("viewer"), Viewer),
        (team.user("reviewer", "viewer").await, Viewer),
        (team.token("admin"), Admin),
        (admin, Admin),
    ];
    for (route, least) in ROUTES {
        if route.contains("{name}") {
            let status = ask(&team, &link, route, "other").await.status().as_u16();
            assert!(matches!(status, 403 | 404), "{route} gave {status} to another endpoint's link");
            let status = ask(&team, &As::Link("/share/guessed".into()), route, "shared").await.status();
            assert_eq!(status, 404, "{route} with a guessed link");
        }
        if *least > Nobody {
            let guessed = As::Header("authorization", "Bearer inferscope_guessed".into());
            assert_eq!(ask(&team, &guessed, route, "shared").await.status(), 401, "{route}");
        }
        for (who, rank) in &everyone {
            let response = ask(&team, who, route, "shared").await;
            let status = response.status();
            assert!(!status.is_server_error(), "{route} as {who:?} gave {status}");
            assert_eq!(was_admitted(&response), rank >= least, "{route} as {who:?} gave {status}");
        }
    }
}

#[tokio::test]
async fn a_public_server_lets_anyone_view_and_nobody_change() {
    let team = Team::serve(&["--public"]);
    team.import("shared");
    for (route, least) in ROUTES {
        let response = ask(&team, &As::Nobody, route, "shared").await;
        assert_eq!(was_admitted(&response), *least <= Viewer, "{route} gave {}", response.status());
    }
}

#[tokio::test]
async fn the_openapi_description_lists_every_api_route() {
    let api = Team::serve(&[]).json(&As::Nobody, "/api/v1/openapi.json").await;
    for (route, least) in ROUTES.iter().filter(|(route, _)| route.contains(" /api/")) {
        let (method, path) = route.split_once(' ').unwrap();
        let operation = &api["paths"][path][method.to_lowercase()];
        assert!(operation["summary"].is_string(), "{route} is not described");
        assert_eq!(operation["security"].is_array(), *least != Nobody, "{route}");
    }
    let text = api.to_string();
    for reference in text.split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(api["components"]["schemas"][name].is_object(), "{name} is referred to but not defined");
    }
}

/// With no body, and 1 for any other parameter: a handler's own refusal shows that it was reached.
async fn ask(team: &Team, who: &As, route: &str, endpoint: &str) -> Response {
    let (method, pattern) = route.split_once(' ').unwrap();
    let fill = |segment| match segment {
        "{name}" => endpoint,
        _ if str::starts_with(segment, '{') => "1",
        _ => segment,
    };
    let path = pattern.split('/').map(fill).collect::<Vec<_>>().join("/");
    team.request(who, method.parse().unwrap(), &path).send().await.unwrap()
}

fn was_admitted(response: &Response) -> bool {
    let destination = header(response, "location");
    let is_sent_away = destination.starts_with("/sign-in?") || destination.ends_with("/endpoints/shared");
    !matches!(response.status().as_u16(), 401 | 403) && !is_sent_away
}
