//! Discovery against a loopback DNS server, changing files and an HTTP mock.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use hickory_proto::rr::RData;
use hickory_proto::rr::rdata::SRV;
use inferscope::discover::{Discovery, Found, MAX_TARGETS};
use inferscope::signal::UnixMs;
use tempfile::TempDir;
use tokio::sync::watch::Receiver;

use super::name_server::NameServer;
use super::{listed, summary, wait_for_completed, wait_for_targets_up};
use crate::support::{MockEngine, Server, eventually, vllm_body};

const LONG_AGO_S: u64 = 1_700_000_000;

fn discovery(folder: &Path, keys: &str) -> anyhow::Result<Discovery> {
    Discovery::new(toml::from_str(keys)?, folder)
}

fn watch(folder: &Path, keys: &str) -> Receiver<Found> {
    discovery(folder, &format!("{keys}\nrefresh = '100ms'")).unwrap().watch()
}

/// Waits for exactly these targets, with an error that holds this text or with none.
async fn expect(found: &Receiver<Found>, targets: &[&str], error: Option<&str>) {
    eventually(&format!("{targets:?} and {error:?}"), async || {
        let found = found.borrow();
        let urls: Vec<String> =
            found.targets.as_ref()?.iter().map(|target| target.url.metrics().to_string()).collect();
        let error_fits = match (error, &found.error) {
            (Some(wanted), Some(error)) => error.contains(wanted),
            (wanted, error) => wanted.is_none() && error.is_none(),
        };
        (urls == targets && error_fits).then_some(())
    })
    .await;
}

fn address(text: &str) -> RData {
    text.parse::<IpAddr>().unwrap().into()
}

fn service(port: u16, host: &str) -> RData {
    RData::SRV(SRV::new(0, 0, port, host.parse().unwrap()))
}

#[tokio::test]
async fn dns_follows_addresses_and_keeps_them_through_a_failure() {
    let dns = NameServer::start().await;
    let found =
        watch(Path::new(""), &format!("dns = ' VLLM.Example:8000/v1 '\nname_server = '{}'", dns.address));
    expect(&found, &[], None).await;

    let pods = ["127.0.0.3", "127.0.0.2", "::1"].map(|text| ("vllm.example.", address(text)));
    dns.set(Some(pods.to_vec()));
    let both = ["http://127.0.0.2:8000/metrics", "http://127.0.0.3:8000/metrics"];
    expect(&found, &both, None).await;
    dns.set(None);
    expect(&found, &both, Some("cannot look up vllm.example")).await;
    dns.set(Some(pods[2..].to_vec()));
    expect(&found, &["http://[::1]:8000/metrics"], None).await;
}

#[tokio::test]
async fn files_are_read_as_editors_save_them() {
    let folder = TempDir::with_prefix("odd [name]").unwrap();
    let save = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let yaml = "# pods\r\n- targets:\r\n  - ' b:1 '\r\n  - a:1\r\n  labels: {__scheme__: HTTPS, __metrics_path__: x/stats, __param_m: é, zone: 7}\r\n";
    save(
        "a.YML",
        &[0xfeff].into_iter().chain(yaml.encode_utf16()).flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    save("b.json", "\u{feff}[{\"targets\": [\"c:1\", \"http://c:1/\"], \"labels\": null}]".as_bytes());
    for leftover in [".a.yml.swp", ".#a.yml", "a.yml~", "b.json.tmp"] {
        save(leftover, b"[{\"targets\": [\"leftover:1\"]}]");
    }
    let found = watch(folder.path(), "file = '*'");
    let all = ["http://c:1/metrics", "https://a:1/x/stats?m=%C3%A9", "https://b:1/x/stats?m=%C3%A9"];
    expect(&found, &all, None).await;

    for (text, error) in
        [("", "it is empty"), ("[{\"targets\": [", "not a list"), ("[{\"target\": []}]", "`target`")]
    {
        save("b.json", text.as_bytes());
        expect(&found, &all, Some(error)).await;
    }
    // One broken file holds up no other.
    fs::remove_file(folder.path().join("a.YML")).unwrap();
    expect(&found, &all[..1], Some("b.json")).await;
    save("b.json", b"[]");
    expect(&found, &[], None).await;
}

#[tokio::test]
async fn the_models_of_one_router_are_targets_of_their_own() {
    let folder = TempDir::new().unwrap();
    let list = |parameter: &str| {
        let group = |value| format!("- {{targets: ['a:1'], labels: {{__param_{parameter}: {value}}}}}\n");
        fs::write(folder.path().join("a.yml"), ["x", "y"].map(group).concat()).unwrap();
    };
    list("model");
    let found = watch(folder.path(), "file = 'a.yml'");
    expect(&found, &["http://a:1/metrics?model=x", "http://a:1/metrics?model=y"], None).await;
    list("key");
    expect(&found, &["http://a:1/metrics?key=x"], Some("different queries")).await;
}

#[tokio::test]
async fn a_list_past_a_limit_is_refused_and_the_last_good_one_stays() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("targets.yml");
    fs::write(&path, "- targets: [a:1]").unwrap();
    let found = watch(folder.path(), "file = 'targets.yml'");
    expect(&found, &["http://a:1/metrics"], None).await;
    let bad =
        [("[".repeat(1_000_000), "nested deeper"), ("- targets: ['a:b:c']".to_owned(), "target number 1")];
    for (text, error) in bad {
        fs::write(&path, text).unwrap();
        expect(&found, &["http://a:1/metrics"], Some(error)).await;
    }
    fs::remove_file(&path).unwrap();
    expect(&found, &["http://a:1/metrics"], Some("cannot read")).await;

    let list = MockEngine::start(r#"[{"targets": ["a:1"]}]"#).await;
    let found = watch(folder.path(), &format!("http = 'reader:sesame@{}/metrics?key=sesame'", list.address));
    expect(&found, &["http://a:1/metrics"], None).await;
    let too_many = serde_json::json!([{"targets": vec!["b"; MAX_TARGETS + 1]}]).to_string();
    let bad = [
        (200, too_many, "more than the limit"),
        (200, " ".repeat(17 << 20), "16 MiB"),
        (503, String::new(), "503"),
    ];
    for (status, body, error) in bad {
        list.set(status, body);
        expect(&found, &["http://a:1/metrics"], Some(error)).await;
        assert!(!found.borrow().error.as_ref().unwrap().contains("sesame"));
    }
}

#[test]
fn wrong_keys_get_their_remedy() {
    let cases = [
        ("", "exactly one of"),
        ("dns = 'a:1'\nfile = 'b'", "exactly one of"),
        ("dns = '10.0.0.1:8000'", "a name and a port"),
        ("srv = 'a b'", "not a DNS name"),
        ("srv = 'a'\nname_server = 'consul'", "an IP address"),
        ("file = 'a'\nname_server = '127.0.0.1'", "needs `dns` or `srv`"),
        ("file = 'a/[.yml'", "not a pattern"),
        ("file = 'a'\nscheme = 'ftp'", "http or https"),
        ("file = 'a'\nrefresh = '1ms'", "at least 100ms"),
    ];
    for (keys, remedy) in cases {
        let message = format!("{:#}", discovery(Path::new(""), keys).unwrap_err());
        assert!(message.contains(remedy), "{keys}: {message}");
    }
}

/// An autoscaler's day, told to the real binary by `publish`, which takes the replicas' ports.
async fn fleet_changes(folder: &Path, keys: &str, publish: impl Fn(&[u16])) {
    let old = MockEngine::start(vllm_body(500, LONG_AGO_S)).await;
    publish(&[old.address.port()]);
    let config = folder.join("inferscope.toml");
    let text = format!(
        "interval = '1s'\n[[endpoint]]\nname = 'chat'\n[[endpoint.discover]]\n{keys}\nrefresh = '100ms'"
    );
    fs::write(&config, text).unwrap();
    let server = Server::start(&folder.join("data"), &["serve", "--config", config.to_str().unwrap()]);
    wait_for_targets_up(&server, "chat", 1).await;

    // The first is older than our watch, so only its 3 new requests count. All 4 of the newborn's do.
    old.set(200, vllm_body(503, LONG_AGO_S));
    let born_s = || UnixMs::now().0 as u64 / 1000 + 1;
    let young = MockEngine::start(vllm_body(4, born_s())).await;
    publish(&[old.address.port(), young.address.port()]);
    wait_for_completed(&server, "chat", 7).await;

    publish(&[]);
    let entry = wait_for_targets_up(&server, "chat", 0).await;
    assert_eq!(entry["status"], "idle");
    assert!(server.text("/endpoints/chat").await.to_lowercase().contains("scaled to zero"));

    // Another replica gets the old address, and has soon counted past it.
    old.set(200, vllm_body(600, born_s()));
    publish(&[old.address.port()]);
    wait_for_completed(&server, "chat", 607).await;
    let summary = summary(&server, "chat").await.unwrap();
    assert_eq!((summary["restarts"].as_f64(), summary["up"].as_f64()), (Some(1.0), Some(1.0)));
    assert_ne!(listed(&server, "chat").await.unwrap()["status"], "down");
}

fn groups(ports: &[u16]) -> String {
    let targets: Vec<String> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    serde_json::json!([{"targets": targets}]).to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_follows_srv_records() {
    let (folder, dns) = (TempDir::new().unwrap(), NameServer::start().await);
    let keys = format!("srv = '_http._tcp.vllm.example'\nname_server = '{}'", dns.address);
    fleet_changes(folder.path(), &keys, |ports| {
        let services = ports.iter().map(|port| ("_http._tcp.vllm.example.", service(*port, "pod.example.")));
        dns.set(Some(services.chain([("pod.example.", address("127.0.0.1"))]).collect()));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_follows_a_file() {
    let folder = TempDir::new().unwrap();
    let publish = |ports: &[u16]| fs::write(folder.path().join("targets.json"), groups(ports)).unwrap();
    fleet_changes(folder.path(), "file = 'targets.json'", publish).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_follows_an_http_list() {
    let (folder, list) = (TempDir::new().unwrap(), MockEngine::start("").await);
    let keys = format!("http = '{}/metrics'", list.url());
    fleet_changes(folder.path(), &keys, |ports| list.set(200, groups(ports))).await;
}
