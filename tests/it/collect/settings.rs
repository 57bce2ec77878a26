//! The config file, variables and flags.

use super::{comes_up, reaches, serve, serve_config, targets};
use crate::support::{MockEngine, Server, eventually, free_port, inferscope, run_err, vllm_body};

#[test]
fn a_broken_config_names_the_line_and_shows_no_secret() {
    let data = tempfile::tempdir().unwrap();
    let path = data.path().join("inferscope.toml");
    let endpoint = "[[endpoint]]\nname = 'e'\n";
    let target = format!("{endpoint}[[endpoint.target]]\nurl = '127.0.0.1:{}'\n", free_port());
    for (config, expected) in [
        ("\nintervall = '5s'".to_owned(), &["line 2", "`intervall`", "`interval`"][..]),
        (format!("{target}tokn = 'hunter2'"), &["line 5", "`tokn`", "`token`"]),
        (format!("{target}token = \"hunter2"), &["line 5"]),
        (format!("{target}headers = 'X-Key: hunter2'"), &["line 5", "map"]),
        (
            format!("{target}token = {{ env = 'INFERSCOPE_UNSET' }}"),
            &["endpoint \"e\"", "INFERSCOPE_UNSET is not set"],
        ),
        (format!("{target}token = 'hunter2'\nuser = 'me'"), &["target 1", "give one of"]),
        (format!("{target}interval = 'soon'"), &["line 5", "not a duration"]),
        (format!("{target}interval = '1ms'"), &["out of range"]),
        (format!("{endpoint}targets = ['ftp://me:hunter2@h']"), &["target 1", "http://"]),
        (format!("{endpoint}[[endpoint.discover]]\nfil = 'x'"), &["`fil`"]),
        (endpoint.to_owned(), &["nothing to scrape"]),
        (format!("a = {}{}", "[".repeat(5000), "]".repeat(5000)), &["line 1"]),
    ] {
        std::fs::write(&path, &config).unwrap();
        let message = run_err(data.path(), &["serve", "--listen", "0", "--config", path.to_str().unwrap()]);
        assert!(expected.iter().all(|words| message.contains(words)), "{config}\n{message}");
        assert!(!message.contains("hunter2") && message.lines().count() == 1, "{message}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_reads_the_same_however_it_was_saved() {
    let engine = MockEngine::start(vllm_body(0, 1)).await;
    let text =
        format!("\u{feff}[[endpoint]]\r\nname = \"modèle\"\r\ntargets = [\" {}/v1/ \"]\r\n", engine.url());
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let data = tempfile::tempdir().unwrap();
        let path = data.path().join("my config.toml");
        std::fs::write(&path, bytes).unwrap();
        comes_up(&serve(data.path(), &["--config", path.to_str().unwrap()]), "modèle").await;
    }
}

#[test]
fn a_flag_beats_its_variable_and_that_beats_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("inferscope.toml");
    std::fs::write(&config, "data = 'file'").unwrap();
    let start = |variable: bool, flag: bool| {
        let mut command = inferscope();
        command.arg("serve").env("INFERSCOPE_CONFIG", &config);
        command.envs(variable.then(|| ("INFERSCOPE_DATA", folder.path().join("variable"))));
        command.args(flag.then(|| format!("--data={}", folder.path().join("flag").display())));
        drop(Server::from_command(&mut command));
        ["flag", "variable", "file"].map(|name| folder.path().join(name).exists())
    };
    assert_eq!(start(true, true), [true, false, false]);
    assert_eq!(start(true, false), [true, true, false]);
    assert_eq!(start(false, false), [true, true, true]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sighup_reloads_and_a_broken_file_leaves_the_old_settings() {
    let data = tempfile::tempdir().unwrap();
    let engine = MockEngine::start(vllm_body(10, 1)).await;
    let endpoint = |name: &str| format!("[[endpoint]]\nname = '{name}'\ntargets = ['{}']\n", engine.url());
    let mut server = serve_config(data.path(), &endpoint("first"));
    comes_up(&server, "first").await;
    let reload = |config: &str| {
        std::fs::write(data.path().join("inferscope.toml"), config).unwrap();
        server.process.signal("HUP");
    };

    reload("[[endpoint]]\nnmae = 'x'");
    eventually("the complaint", async || server.process.log().contains("`nmae`").then_some(())).await;
    engine.set(200, vllm_body(11, 1));
    reaches(&server, "first", "requests_completed", 1.0).await;

    reload(&(endpoint("first") + &endpoint("second")));
    comes_up(&server, "second").await;
    engine.set(200, vllm_body(15, 1));
    reaches(&server, "first", "requests_completed", 5.0).await;
    reaches(&server, "second", "requests_completed", 4.0).await;

    reload(&endpoint("second"));
    let is_scraped = async || targets(&server, "first").await.iter().any(|target| target["up"] == true);
    eventually("the first to stop", async || (!is_scraped().await).then_some(())).await;
    reaches(&server, "first", "requests_completed", 5.0).await;
    assert!(server.process.terminate().success());
}
