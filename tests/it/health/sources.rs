//! DNS search lists and Databricks' OAuth scopes, against loopback mocks.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::{Name, RData, Record};
use inferscope::discover::Resolver;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{MockEngine, run_ok};

#[tokio::test]
async fn a_server_failure_in_one_search_domain_is_not_hidden_by_no_such_name_in_the_next() {
    let (socket, code) =
        (UdpSocket::bind("127.0.0.1:0").await.unwrap(), Arc::new(Mutex::new(ResponseCode::NoError)));
    let (address, code_of_right_name) = (socket.local_addr().unwrap(), code.clone());
    let _server = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut packet = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut packet).await {
            let question = Message::from_vec(&packet[..length]).unwrap();
            let (query, mut reply) =
                (&question.queries[0], Message::response(question.metadata.id, OpCode::Query));
            let is_right = query.name().to_ascii().eq_ignore_ascii_case("vllm.ml.example.");
            reply.metadata.response_code =
                if is_right { *code_of_right_name.lock() } else { ResponseCode::NXDomain };
            reply.add_query(query.clone());
            if reply.metadata.response_code == ResponseCode::NoError {
                reply.add_answer(Record::from_rdata(
                    query.name().clone(),
                    1,
                    RData::A("127.0.0.2".parse().unwrap()),
                ));
            }
            socket.send_to(&reply.to_vec().unwrap(), client).await.unwrap();
        }
    }));
    let look_up = async |answer| {
        *code.lock() = answer;
        let domains =
            ["other.example.", "ml.example.", "example."].map(|name| Name::from_ascii(name).unwrap());
        let resolver = Resolver::with_search_list(address, domains.into()).unwrap();
        resolver.addresses(&Name::from_ascii("vllm").unwrap()).await.map(|found| found.len()).ok()
    };
    assert_eq!(look_up(ResponseCode::NoError).await, Some(1));
    assert_eq!(look_up(ResponseCode::ServFail).await, None);
    assert_eq!(look_up(ResponseCode::NXDomain).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_databricks_client_that_is_limited_to_model_serving_works() {
    let grant = post(async |form: String| match form.ends_with("scope=model-serving") {
        true => (StatusCode::OK, axum::Json(json!({"access_token": "narrow", "expires_in": 3600}))),
        false => (StatusCode::FORBIDDEN, axum::Json(json!({"error": "access_denied"}))),
    });
    let metrics = get(async |headers: axum::http::HeaderMap| {
        assert_eq!(headers["authorization"], "Bearer narrow");
        "request_count_total 7 1710115200000\nprovisioned_concurrent_requests_total 4 1710115200000\n"
    });
    let routes = Router::new()
        .route("/oidc/v1/token", grant)
        .route("/api/2.0/serving-endpoints/chat/metrics", metrics);
    let (data, workspace) = (tempfile::tempdir().unwrap(), MockEngine::start_with(0, "", routes).await);
    let url = format!("{}/ml/endpoints/chat", workspace.url());
    let report = run_ok(data.path(), &["check", &url, "--client-id", "client", "--client-secret", "secret"]);
    assert!(report.to_lowercase().contains("databricks"), "{report}");
}
