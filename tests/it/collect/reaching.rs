//! Tokens, headers and private certificate authorities.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use super::{comes_up, error_of, serve_config};
use crate::support::{MockEngine, Server, inferscope, run_err, run_ok, vllm_body};

/// Answers `/locked/metrics` only with the expected `Authorization` and `X-Team: ml`.
async fn locked_engine(expected: Arc<Mutex<&'static str>>) -> MockEngine {
    let locked = get(async move |headers: HeaderMap| {
        let has = |name: &str, value: &str| headers.get(name).is_some_and(|sent| sent == value);
        let is_allowed = has("authorization", *expected.lock()) && has("x-team", "ml");
        if is_allowed { Ok(vllm_body(0, 1)) } else { Err(StatusCode::UNAUTHORIZED) }
    });
    MockEngine::start_with(0, "", Router::new().route("/locked/metrics", locked)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_file_is_read_again_when_it_rotates() {
    let data = tempfile::tempdir().unwrap();
    let expected = Arc::new(Mutex::new("Bearer first-secret"));
    let engine = locked_engine(expected.clone()).await;
    std::fs::write(data.path().join("token.txt"), "\u{feff}first-secret\r\n").unwrap();
    let config = format!(
        "[[endpoint]]\nname = 'e'\n[[endpoint.target]]\nurl = '{}/locked/metrics'\n\
         token = {{ file = 'token.txt' }}\nheaders = {{ X-Team = 'ml' }}",
        engine.url()
    );
    let server = serve_config(data.path(), &config);
    comes_up(&server, "e").await;
    *expected.lock() = "Bearer second-secret";
    assert!(error_of(&server, "e").await.contains("401"));
    std::fs::write(data.path().join("token.txt"), "Bearer second-secret").unwrap();
    comes_up(&server, "e").await;
    assert!(!server.process.log().contains("-secret"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_path_in_the_config_file_may_start_at_the_home_folder() {
    let (home, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let engine = locked_engine(Arc::new(Mutex::new("Bearer at-home"))).await;
    std::fs::write(home.path().join("token.txt"), "at-home").unwrap();
    let config = elsewhere.path().join("inferscope.toml");
    let text = format!(
        "data = '~/data'\nlisten = 0\n[[endpoint]]\nname = 'e'\n[[endpoint.target]]\nurl = '{}/locked/metrics'\n\
         token = {{ file = '~/token.txt' }}\nheaders = {{ X-Team = 'ml' }}",
        engine.url()
    );
    std::fs::write(&config, text).unwrap();
    let server =
        Server::from_command(inferscope().env("HOME", home.path()).args(["serve", "--config"]).arg(&config));
    comes_up(&server, "e").await;
    assert!(home.path().join("data/inferscope.db").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_come_from_a_variable_or_the_url_and_skip_the_environments_proxy() {
    let expected = Arc::new(Mutex::new("Bearer from-variable"));
    let engine = locked_engine(expected.clone()).await;
    let proxy = MockEngine::start("").await;
    let check = |url: String, token: Option<&str>| {
        let mut command = inferscope();
        command
            .args(["check", &url, "--header", "X-Team: ml"])
            .envs(token.map(|token| ("INFERSCOPE_BEARER_TOKEN", token)));
        command.env("HTTP_PROXY", proxy.url()).env("NO_PROXY", "").output().unwrap().status.success()
    };
    assert!(check(format!("{}/locked/metrics", engine.address), Some("from-variable")));
    assert!(!check(format!("{}/locked/metrics", engine.address), Some("wrong")));
    // The example of RFC 7617.
    *expected.lock() = "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==";
    assert!(check(format!("http://Aladdin:open%20sesame@{}/locked/metrics", engine.address), None));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_authority_is_trusted_only_when_named() {
    let data = tempfile::tempdir().unwrap();
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    // macOS trusts a server's certificate only if it has this usage and lasts at most 825 days.
    let mut certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    certificate.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
    let year = i32::from(jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).year());
    certificate.not_before = rcgen::date_time_ymd(year - 1, 12, 1);
    certificate.not_after = rcgen::date_time_ymd(year + 1, 2, 1);
    let certificate = certificate.signed_by(&key, &authority).unwrap();
    let tls = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let Ok(mut stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { continue };
            let body = vllm_body(0, 1);
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.write_all(reply.as_bytes()).await.unwrap();
            stream.shutdown().await.ok();
        }
    });

    assert!(run_err(data.path(), &["check", &url]).contains("ca_file"));
    let ca_file = data.path().join("ca.pem");
    std::fs::write(&ca_file, authority.pem()).unwrap();
    assert!(run_ok(data.path(), &["check", &url, "--ca-file", ca_file.to_str().unwrap()]).contains("vllm"));
}
