//! Users, sessions, tokens and the first admin.

use inferscope::signal::{Millis, UnixMs};
use inferscope::store::access::{PasswordHash, UserRole};
use inferscope::store::{Open, Store};

use super::fixture::{As, PASSWORD, Team, between, close_code, error_of, header, session_of};
use crate::support::run_err;

const LIST: &str = "/api/v1/endpoints";
const LIVE: &str = "/api/v1/endpoints/model/live";
const CHANGE_USER: &str = "/settings/access/users/change";
const ACCESS_ENDED: u16 = 1008;

#[tokio::test]
async fn the_first_user_turns_sign_in_on_in_a_running_server() {
    let team = Team::serve(&[]);
    team.import("model");
    assert!(!team.server.process.log().contains("/setup"));
    let socket = team.socket(&As::Nobody, LIVE, None).await.unwrap();

    let oncall = team.user("oncall", "admin").await;
    assert_eq!(close_code(socket).await, ACCESS_ENDED);
    let refused = team.get(&As::Nobody, LIST).await;
    assert_eq!(header(&refused, "www-authenticate"), "Bearer");
    assert!(error_of(refused, 401).await.contains("inferscope token add"));
    assert_eq!(team.status(&oncall, LIST).await, 200);
    assert_eq!(team.status(&As::Nobody, "/healthz").await, 200);
}

#[tokio::test]
async fn the_printed_link_creates_one_admin() {
    let team = Team::serve(&["--public-url", "https://example.com"]);
    assert_eq!(team.status(&As::Nobody, LIST).await, 401);
    let link = between(&team.server.process.log(), "https://example.com", "\n").to_owned();
    let form = |password| [("name", "oncall"), ("password", password)];

    assert_eq!(team.post(&As::Nobody, "/setup?key=guessed", &form(PASSWORD)).await.status(), 410);
    assert_eq!(team.post(&As::Nobody, "/setup", &form(PASSWORD)).await.status(), 410);
    assert_eq!(team.post(&As::Nobody, &link, &form("short")).await.status(), 400);
    let oncall = session_of(&team.post(&As::Nobody, &link, &form(PASSWORD)).await);
    assert_eq!(team.status(&oncall, "/settings/access").await, 200);

    team.command(&["user", "remove", "oncall"]);
    assert_eq!(team.post(&As::Nobody, &link, &form(PASSWORD)).await.status(), 410);
}

#[tokio::test]
async fn a_session_survives_a_restart_and_ends_at_sign_out() {
    let team = Team::serve(&[]);
    let oncall = team.user("oncall", "admin").await;
    let cookie = header(&team.sign_in(" ONCALL ", PASSWORD).await, "set-cookie").to_owned();
    for attribute in ["HttpOnly", "SameSite=Lax", "Path=/", "Max-Age=2592000"] {
        assert!(cookie.contains(attribute), "{cookie}");
    }
    let team = team.restart(&[]);
    assert_eq!(team.status(&oncall, LIST).await, 200);
    team.post(&oncall, "/sign-out", &[]).await;
    assert_eq!(team.status(&oncall, LIST).await, 401);
}

#[tokio::test]
async fn a_session_expires() {
    let data = tempfile::tempdir().unwrap();
    let store = Store::open(data.path(), Open::Writer).await.unwrap();
    let (start, end) = (UnixMs(1_000), UnixMs(5_000));
    let password = PasswordHash::new(PASSWORD).unwrap();
    store.add_user(&"oncall".parse().unwrap(), UserRole::Admin, &password, start).await.unwrap();
    let secret =
        store.start_session(&store.user("oncall").await.unwrap().unwrap(), start, end).await.unwrap();
    assert!(store.session(&secret, end - Millis(1)).await.unwrap().is_some());
    assert!(store.session(&secret, end).await.unwrap().is_none());
}

#[tokio::test]
async fn revoking_access_closes_only_that_persons_sockets() {
    let team = Team::serve(&[]);
    team.import("model");
    let oncall = team.user("oncall", "admin").await;
    let oncall_socket = team.socket(&oncall, LIVE, None).await.unwrap();

    for (who, removal) in [
        (team.user("reviewer", "viewer").await, ["user", "remove", "reviewer"]),
        (team.token("viewer"), ["token", "remove", "viewer"]),
    ] {
        let socket = team.socket(&who, LIVE, None).await.unwrap();
        team.command(&removal);
        assert_eq!(team.status(&who, LIST).await, 401);
        assert_eq!(close_code(socket).await, ACCESS_ENDED);
        assert_eq!(team.socket(&who, LIVE, None).await.err(), Some(401));
    }
    for action in ["sign-out", "set-password", "remove"] {
        let socket = team.socket(&team.user(action, "viewer").await, LIVE, None).await.unwrap();
        team.post(&oncall, CHANGE_USER, &[("name", action), ("action", action), ("password", "a new one")])
            .await;
        assert_eq!(close_code(socket).await, ACCESS_ENDED);
    }

    // The admin's is still open, so it is the shutdown that closes it.
    let mut team = team;
    assert!(team.server.process.terminate().success());
    assert_eq!(close_code(oncall_socket).await, 1001);
}

#[tokio::test]
async fn guessing_a_password_is_cut_off_and_locks_out_nobody_else() {
    let team = Team::serve(&["--trusted-proxy", "127.0.0.1"]);
    team.user("oncall", "admin").await;
    let from = |address: &str| As::Header("x-forwarded-for", address.to_owned());
    let try_as = async |who: As, password: &str| {
        team.post(&who, "/sign-in", &[("name", "oncall"), ("password", password)]).await.status().as_u16()
    };
    let mut statuses = Vec::new();
    while statuses.last() != Some(&429) && statuses.len() < 30 {
        // Only the hop that the proxy added counts; the client wrote the one before.
        statuses
            .push(try_as(from(&format!("198.51.100.{}, 192.0.2.1", statuses.len())), "a wrong guess").await);
    }
    assert_eq!((&statuses[..10], statuses.last()), ([401; 10].as_slice(), Some(&429)));
    assert_eq!(try_as(from("192.0.2.2"), PASSWORD).await, 303);
}

#[tokio::test]
async fn sign_in_leads_back_to_the_page_asked_for_and_never_to_another_site() {
    let team = Team::serve(&[]);
    let oncall = team.user("oncall", "admin").await;
    let page = "/endpoints/a%2Fb?from=now-6h&by=replica";
    let sign_in = header(&team.get(&As::Nobody, page).await, "location").to_owned();
    assert_eq!(header(&team.get(&oncall, &sign_in).await, "location"), page);
    for next in
        ["//example.com", "/\\example.com", "https://example.com", "/\t/example.com", "/a\r\nb: c", "/é"]
    {
        let query = serde_urlencoded::to_string([("next", next)]).unwrap();
        assert_eq!(header(&team.get(&oncall, &format!("/sign-in?{query}")).await, "location"), "/");
    }
}

#[tokio::test]
async fn the_pages_manage_users_and_tokens_and_keep_one_admin() {
    let team = Team::serve(&[]);
    let new_user = |name| [("name", name), ("role", "viewer"), ("password", PASSWORD)];
    let oncall = session_of(&team.post(&As::Nobody, "/settings/access/users", &new_user("oncall")).await);
    assert_eq!(team.post(&oncall, "/settings/access/users", &new_user("Oncall")).await.status(), 409);
    team.post(&oncall, "/settings/access/users", &new_user("reviewer")).await;
    let reviewer = session_of(&team.sign_in("reviewer", PASSWORD).await);

    let change = async |name, action| {
        team.post(&oncall, CHANGE_USER, &[("name", name), ("action", action)]).await.status()
    };
    assert_eq!(change("oncall", "remove").await, 409);
    assert_eq!(change("oncall", "make-viewer").await, 409);
    assert_eq!(team.status(&reviewer, "/settings/access").await, 403);
    assert_eq!(change("reviewer", "make-admin").await, 303);
    assert_eq!(change("oncall", "make-viewer").await, 303);
    assert_eq!(team.status(&oncall, "/settings/access").await, 403);

    let page = team.post(&reviewer, "/settings/access/tokens", &[("name", "ci"), ("role", "viewer")]).await;
    let secret = between(&page.text().await.unwrap(), "id=\"new-token\">", "<").to_owned();
    let script = As::Header("authorization", format!("bearer {secret}"));
    assert_eq!(team.status(&script, LIST).await, 200);
    assert!(!team.text(&reviewer, "/settings/access").await.contains(&secret));
    team.post(&reviewer, "/settings/access/tokens/remove", &[("name", "ci")]).await;
    assert_eq!(team.status(&script, LIST).await, 401);
}

#[tokio::test]
async fn changing_a_password_needs_the_old_one_and_ends_other_sessions() {
    let team = Team::serve(&[]);
    let (here, elsewhere) =
        (team.user("oncall", "viewer").await, session_of(&team.sign_in("oncall", PASSWORD).await));
    let form = |current| [("current", current), ("password", "a better one")];
    assert_eq!(team.post(&here, "/account", &form("a guess")).await.status(), 400);
    let renewed = session_of(&team.post(&here, "/account", &form(PASSWORD)).await);
    assert_eq!((team.status(&renewed, LIST).await, team.status(&elsewhere, LIST).await), (200, 401));
    assert_eq!(team.sign_in("oncall", PASSWORD).await.status(), 401);
    assert_eq!(team.sign_in("oncall", "a better one").await.status(), 303);
}

#[tokio::test]
async fn a_piped_password_is_the_same_however_it_was_saved() {
    let team = Team::serve(&[]);
    let utf16 = "\u{feff}pässword 1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [Vec<u8>; 4] =
        ["pässword 1".into(), "pässword 1\n".into(), "\u{feff}pässword 1\r\n".into(), utf16];
    for (number, file) in files.iter().enumerate() {
        let name = format!("user {number}");
        assert!(team.command_with_input(&["user", "add", &name], file).stdout.is_empty());
        assert_eq!(team.sign_in(&name, "pässword 1").await.status(), 303, "{file:?}");
    }
    let listed = team.command(&["user", "list"]);
    let roles: Vec<&str> = listed.lines().map(|line| line.split('\t').nth(1).unwrap()).collect();
    assert_eq!(roles, ["admin", "viewer", "viewer", "viewer"]);

    for (name, input, complaint) in [
        ("new", "", "empty"),
        ("new", "short\n", "8 to"),
        ("USER 0", PASSWORD, "already"),
        ("a\nb", PASSWORD, "one line"),
    ] {
        let refused = team.command_with_input(&["user", "add", name], input.as_bytes());
        assert!(
            !refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains(complaint),
            "{refused:?}"
        );
    }
    assert!(run_err(team.data.path(), &["user", "remove", "nobody"]).contains("no user named"));
    assert!(run_err(team.data.path(), &["token", "remove", "nothing"]).contains("no token named"));
}

#[tokio::test]
async fn no_secret_is_stored_or_logged_and_the_folder_is_private() {
    let data = tempfile::tempdir().unwrap();
    let folder = data.path().join("made");
    let flag = ["--data", folder.to_str().unwrap()];
    let team = Team::serve_in(data, &flag);
    let printed = team.command(&[&["token", "add", "ci"], flag.as_slice()].concat());
    assert_eq!(printed.lines().count(), 1);
    assert!(!team.command(&[&["token", "list"], flag.as_slice()].concat()).contains(printed.trim()));
    team.command_with_input(&[&["user", "add", "oncall"], flag.as_slice()].concat(), PASSWORD.as_bytes());
    let cookie = between(header(&team.sign_in("oncall", PASSWORD).await, "set-cookie"), "=", ";").to_owned();

    let files =
        std::fs::read_dir(&folder).unwrap().filter_map(|entry| std::fs::read(entry.unwrap().path()).ok());
    let kept = String::from_utf8_lossy(&files.flatten().collect::<Vec<u8>>()).into_owned()
        + &team.server.process.log();
    assert!(kept.contains("$argon2id$"));
    for secret in [printed.trim(), PASSWORD, &cookie] {
        assert!(!kept.contains(secret), "{secret}");
    }
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&folder.metadata().unwrap()) & 0o077, 0);
}
