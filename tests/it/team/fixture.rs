//! A server with its own data folder, and the ways in which people and scripts reach it.

use std::io::Write;
use std::process::{Output, Stdio};

use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use crate::support::{self, Scrape, Server, vllm_body};

pub const PASSWORD: &str = "correct horse ";

/// 2026-01-01T00:00:00Z, where `import` puts its first scrape.
pub const PAST_S: i64 = 1_767_225_600;

pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// How a request says who it is.
#[derive(Clone, Debug)]
pub enum As {
    Nobody,
    Header(&'static str, String),
    /// The path of a share link.
    Link(String),
}

pub struct Team {
    pub server: Server,
    pub data: TempDir,
}

impl Team {
    pub fn serve(flags: &[&str]) -> Self {
        Self::serve_in(TempDir::new().unwrap(), flags)
    }

    pub fn serve_in(data: TempDir, flags: &[&str]) -> Self {
        Self {
            server: Server::start(data.path(), &[&["serve", "--interval", "200ms"], flags].concat()),
            data,
        }
    }

    /// After a `kill -9`.
    pub fn restart(self, flags: &[&str]) -> Self {
        drop(self.server);
        Self::serve_in(self.data, flags)
    }

    pub fn command(&self, arguments: &[&str]) -> String {
        support::run_ok(self.data.path(), arguments)
    }

    pub fn command_with_input(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut command = support::inferscope();
        command.args(arguments).env("INFERSCOPE_DATA", self.data.path());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).ok();
        child.wait_with_output().unwrap()
    }

    /// A constructed past of 10 minutes, with one request of 10 output tokens a minute.
    pub fn import(&self, endpoint: &str) {
        let scrape = |minute: u64| Scrape {
            t_ms: (PAST_S + minute as i64 * 60) * 1000,
            status: 200,
            content_type: None,
            body: vllm_body(minute, 1),
        };
        let file = self.data.path().join("secret-host.jsonl");
        support::write_recording(&file, &(0..=10).map(scrape).collect::<Vec<_>>());
        self.command(&["import", endpoint, file.to_str().unwrap()]);
    }

    pub fn token(&self, role: &str) -> As {
        As::Header(
            "authorization",
            format!("Bearer {}", self.command(&["token", "add", role, "--role", role]).trim()),
        )
    }

    /// Adds a user and signs them in.
    pub async fn user(&self, name: &str, role: &str) -> As {
        let added = self.command_with_input(&["user", "add", name, "--role", role], PASSWORD.as_bytes());
        assert!(added.status.success(), "{added:?}");
        session_of(&self.sign_in(name, PASSWORD).await)
    }

    pub async fn sign_in(&self, name: &str, password: &str) -> Response {
        self.post(&As::Nobody, "/sign-in", &[("name", name), ("password", password)]).await
    }

    /// `endpoint` as it stands in a path.
    pub async fn share(&self, admin: &As, endpoint: &str, form: &[(&str, &str)]) -> As {
        let page =
            self.post(admin, &format!("/endpoints/{endpoint}/share"), form).await.text().await.unwrap();
        As::Link(between(&page, &format!("id=\"new-link\">{}", self.server.url), "<").to_owned())
    }

    pub fn request(&self, who: &As, method: Method, path: &str) -> RequestBuilder {
        let request = self.server.client.request(method, self.url(who, path));
        match who {
            As::Header(name, value) => request.header(*name, value.as_bytes()),
            _ => request,
        }
    }

    pub async fn get(&self, who: &As, path: &str) -> Response {
        self.request(who, Method::GET, path).send().await.unwrap()
    }

    pub async fn status(&self, who: &As, path: &str) -> u16 {
        self.get(who, path).await.status().as_u16()
    }

    /// The body of a reply that must be 200.
    pub async fn text(&self, who: &As, path: &str) -> String {
        let response = self.get(who, path).await;
        let (status, body) = (response.status(), response.text().await.unwrap());
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub async fn json(&self, who: &As, path: &str) -> Value {
        serde_json::from_str(&self.text(who, path).await).unwrap()
    }

    pub async fn post(&self, who: &As, path: &str, form: &[(&str, &str)]) -> Response {
        self.request(who, Method::POST, path).form(form).send().await.unwrap()
    }

    /// As `curl -X PUT -d` sends it.
    pub async fn put(&self, who: &As, endpoint: &str, body: Value) -> (u16, Value) {
        let request = self.request(who, Method::PUT, &format!("/api/v1/endpoints/{endpoint}"));
        let request =
            request.header("content-type", "application/x-www-form-urlencoded").body(body.to_string());
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// The socket, or the status that refused it.
    pub async fn socket(&self, who: &As, path: &str, origin: Option<&str>) -> Result<Socket, u16> {
        let mut request = self.url(who, path).replacen("http", "ws", 1).into_client_request().unwrap();
        if let As::Header(name, value) = who {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        if let Some(origin) = origin {
            request.headers_mut().insert("origin", origin.parse().unwrap());
        }
        match tokio_tungstenite::connect_async(request).await {
            Ok((socket, _)) => Ok(socket),
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(other) => panic!("{path}: {other}"),
        }
    }

    fn url(&self, who: &As, path: &str) -> String {
        match who {
            As::Link(link) => format!("{}{link}{path}", self.server.url),
            _ => format!("{}{path}", self.server.url),
        }
    }
}

pub fn session_of(response: &Response) -> As {
    assert_eq!(response.status(), 303);
    As::Header("cookie", header(response, "set-cookie").split(';').next().unwrap().to_owned())
}

pub fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

pub fn between<'a>(text: &'a str, before: &str, after: &str) -> &'a str {
    let (_, rest) = text.split_once(before).unwrap_or_else(|| panic!("no {before:?} in {text}"));
    rest.split_once(after).unwrap().0
}

/// The sentence of a reply that must be the API's error with that status.
pub async fn error_of(response: Response, status: u16) -> String {
    let (found, body) = (response.status(), response.text().await.unwrap());
    assert_eq!(found, status, "{body}");
    serde_json::from_str::<Value>(&body).expect(&body)["error"].as_str().expect(&body).to_owned()
}

/// Reads until the server closes the socket, and gives its code. The deadline only stops a hang.
pub async fn close_code(mut socket: Socket) -> u16 {
    let closing = async {
        loop {
            if let Message::Close(frame) = socket.next().await.unwrap().unwrap() {
                return frame.unwrap().code.into();
            }
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(120), closing).await.expect("the socket stayed open")
}
