//! Faults of the database under a running server.

use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use inferscope::store::DATABASE_FILE;
use serde_json::json;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};
use tempfile::TempDir;

use super::{Hook, chat, completes, degrades, recovers, serve, url_key, write_config};
use crate::support::{
    MockEngine, Process, Server, inferscope, recording_path, run, run_err, run_ok, vllm_body,
};

async fn connect(data: &Path) -> SqliteConnection {
    SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(data.join(DATABASE_FILE)))
        .await
        .unwrap()
}

/// A server that has stored five requests, and that alerts `hook`.
async fn scraping(folder: &Path, hook: &Hook) -> (Server, MockEngine) {
    let engine = MockEngine::start(vllm_body(0, 1)).await;
    let server = serve(folder, &(hook.as_receiver("webhook") + &chat(&[&url_key(&engine)])));
    engine.scraped().await;
    engine.set(200, vllm_body(5, 1));
    completes(&server, 5.0).await;
    (server, engine)
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_folder_or_database_is_reported_and_rescued() {
    for deletes_folder in [true, false] {
        let (folder, hook) = (TempDir::new().unwrap(), Hook::start().await);
        let (mut server, _engine) = scraping(folder.path(), &hook).await;
        let data = folder.path().join("data");
        std::fs::remove_file(data.join(DATABASE_FILE)).unwrap();
        if deletes_folder {
            std::fs::rename(&data, folder.path().join("trash")).unwrap();
            std::fs::remove_dir_all(folder.path().join("trash")).unwrap();
        }

        let health = degrades(&server, "database_missing").await;
        assert!(!health.to_string().contains(data.to_str().unwrap()), "{health}");
        assert!(server.text("/endpoints/chat").await.contains("was deleted or replaced"));
        let alert = hook.gets_alert("service_degraded", "firing").await;
        assert!(alert["summary"].as_str().unwrap().contains("was deleted"), "{alert}");

        assert!(server.process.terminate().success());
        let mut files = data.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let rescued = files.find(|file| file.file_name().unwrap().to_str().unwrap().starts_with("rescued-"));
        let restored = TempDir::new().unwrap();
        let rescued = rescued.unwrap_or_else(|| panic!("nothing was rescued: {}", server.process.log()));
        std::fs::copy(rescued, restored.path().join(DATABASE_FILE)).unwrap();
        completes(&Server::start(restored.path(), &["serve"]), 5.0).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_write_lock_is_reported_and_does_not_keep_the_server_from_stopping() {
    let (folder, hook) = (TempDir::new().unwrap(), Hook::start().await);
    let (mut server, engine) = scraping(folder.path(), &hook).await;
    let mut other = connect(&folder.path().join("data")).await;
    let lock = other.begin_with("BEGIN IMMEDIATE").await.unwrap();
    engine.set(200, vllm_body(9, 1));
    degrades(&server, "database_locked").await;
    hook.gets_alert("service_degraded", "firing").await;

    // The lock is released only afterwards, so a server that waited for it would hang this test.
    assert!(server.process.terminate().success());
    lock.rollback().await.unwrap();
    completes(&serve(folder.path(), &chat(&[&url_key(&engine)])), 9.0).await;
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_folder_is_reported_and_stops_the_heartbeat() {
    use std::os::unix::fs::PermissionsExt;
    let (folder, hook, monitor) = (TempDir::new().unwrap(), Hook::start().await, Hook::start().await);
    let config = format!("alerts.heartbeat_url = '{}'\n{}", monitor.url, hook.as_receiver("webhook"));
    let server = serve(folder.path(), &config);
    let set_mode =
        |mode| std::fs::set_permissions(folder.path().join("data"), PermissionsExt::from_mode(mode));
    monitor.gets("a heartbeat", |_| true).await;

    set_mode(0o500).unwrap();
    degrades(&server, "folder_read_only").await;
    monitor.accepted.lock().clear();
    // A reload calls the heartbeat at once if all is well. The alert comes seconds later.
    server.process.signal("HUP");
    let fired = hook.gets_alert("service_degraded", "firing").await;
    assert!(monitor.accepted.lock().is_empty());

    set_mode(0o700).unwrap();
    recovers(&server).await;
    assert_eq!(server.json("/healthz").await, json!({"status": "ok"}));
    assert_eq!(
        hook.gets_alert("service_degraded", "resolved").await["incident"]["id"],
        fired["incident"]["id"]
    );
    server.process.signal("HUP");
    monitor.gets("the heartbeat to resume", |_| true).await;
    assert!(!server.process.log().contains("s3cret"));
}

#[test]
fn an_empty_database_beside_its_log_is_refused() {
    let data = TempDir::new().unwrap();
    let log = data.path().join("inferscope.db-wal");
    std::fs::write(data.path().join(DATABASE_FILE), "").unwrap();
    std::fs::write(&log, "what is left").unwrap();
    for command in
        [&["serve", "--listen", "127.0.0.1:0"][..], &["token", "add", "script"], &["export", "chat"]]
    {
        assert!(run_err(data.path(), command).contains("is empty although its log"), "{command:?}");
    }
    assert_eq!(std::fs::read_to_string(log).unwrap(), "what is left");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_zeroed_page_costs_only_its_own_chunks_and_the_rest_can_be_saved() {
    let original = TempDir::new().unwrap();
    for (name, recording) in [("first", "llamacpp"), ("second", "vllm-stall"), ("third", "llamacpp")] {
        run_ok(original.path(), &["import", name, &recording_path(recording)]);
    }
    let export = |data: &Path, name| run_ok(data, &["export", name, "--step", "10s"]);
    let whole = ["first", "third"].map(|name| export(original.path(), name));
    let mut connection = connect(original.path()).await;
    let mut offsets = Vec::new();
    for table in ["chunks", "sqlite_autoindex_chunks_1"] {
        let first_leaf =
            "SELECT (pageno - 1) * pgsize FROM dbstat WHERE name = ? AND pagetype = 'leaf' ORDER BY path";
        offsets.push(
            sqlx::query_scalar::<_, i64>(first_leaf).bind(table).fetch_one(&mut connection).await.unwrap(),
        );
    }
    connection.close().await.unwrap();

    for (offset, loses_rows) in offsets.into_iter().zip([true, false]) {
        let (data, restored) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        std::fs::copy(original.path().join(DATABASE_FILE), data.path().join(DATABASE_FILE)).unwrap();
        let mut file = std::fs::File::options().write(true).open(data.path().join(DATABASE_FILE)).unwrap();
        file.seek(SeekFrom::Start(offset as u64)).unwrap();
        file.write_all(&[0; 4096]).unwrap();

        let server = Server::start(data.path(), &["serve"]);
        server.text("/").await;
        let series = server.json("/api/v1/endpoints/first/series?step=10s").await;
        assert!(series["warnings"].to_string().contains("are damaged"), "{}", series["warnings"]);
        degrades(&server, "database_damaged").await;

        let backup = run(data.path(), &["backup", restored.path().join(DATABASE_FILE).to_str().unwrap()]);
        let said = String::from_utf8_lossy(&backup.stderr);
        let expected = if loses_rows { "Some rows of chunks" } else { "No row was lost" };
        assert!(backup.status.success() && said.contains(expected), "{said}");
        let verdict = sqlx::query_scalar::<_, String>("PRAGMA integrity_check");
        assert_eq!(verdict.fetch_one(&mut connect(restored.path()).await).await.unwrap(), "ok");
        assert_eq!(export(restored.path(), "third"), whole[1]);
        if loses_rows {
            let server = Server::start(restored.path(), &["serve"]);
            assert!(server.text("/api/v1/endpoints/first/series?step=10s").await.contains("are damaged"));
            assert_eq!(server.get("/readyz").await.status(), 200);
        } else {
            assert_eq!(export(restored.path(), "first"), whole[0]);
        }
    }
}

/// A 32 MB file system in memory, which only the commands run through `inferscope` can see.
struct SmallDisk {
    mount_point: TempDir,
    holder: Process,
}

impl SmallDisk {
    fn mount() -> Self {
        let mount_point = TempDir::new().unwrap();
        let script = "mount -t tmpfs -o size=32m none \"$0\" && echo mounted && exec sleep 600";
        let mut command = Command::new("unshare");
        command.args(["-Urm", "sh", "-c", script]).arg(mount_point.path()).stdout(Stdio::piped());
        let mut holder = Process::spawn(&mut command);
        let line = BufReader::new(holder.child.stdout.as_mut().unwrap()).lines().next();
        assert!(line.is_some(), "cannot mount a small disk: {}", holder.log());
        Self { mount_point, holder }
    }

    fn inferscope(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["-U", "-m", "--preserve-credentials", "-t", &self.holder.child.id().to_string()]);
        command.arg(inferscope().get_program()).args(arguments);
        command.env("INFERSCOPE_DATA", self.mount_point.path().join("data"));
        command
    }

    fn filler(&self) -> PathBuf {
        format!("/proc/{}/root{}/filler", self.holder.child.id(), self.mount_point.path().display()).into()
    }

    fn fill(&self) {
        let mut filler = std::fs::File::options().create(true).append(true).open(self.filler()).unwrap();
        while filler.write_all(&[1; 4096]).is_ok() {}
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux's unshare and nsenter"]
async fn on_a_full_disk_alerts_get_out_an_endpoint_can_be_deleted_and_a_backup_can_be_taken() {
    let (disk, folder, hook) = (SmallDisk::mount(), TempDir::new().unwrap(), Hook::start().await);
    let engine = MockEngine::start(vllm_body(0, 1)).await;
    let import = disk.inferscope(&["import", "old", &recording_path("vllm-stall")]).output().unwrap();
    assert!(import.status.success());
    let config =
        format!("incidents.down.after = '1s'\n{}{}", hook.as_receiver("webhook"), chat(&[&url_key(&engine)]));
    let arguments = ["serve", "--interval", "50ms", "--config", &write_config(folder.path(), &config)];
    let mut server = Server::from_command(&mut disk.inferscope(&arguments));
    engine.scraped().await;
    engine.set(200, vllm_body(5, 1));
    completes(&server, 5.0).await;

    disk.fill();
    degrades(&server, "disk_full").await;
    hook.gets_alert("service_degraded", "firing").await;
    engine.set(503, "");
    assert_eq!(hook.gets_alert("down", "firing").await["endpoint"], "chat");
    engine.set(200, vllm_body(8, 1));
    hook.gets_alert("down", "resolved").await;

    let deleted = server.client.delete(format!("{}/api/v1/endpoints/old", server.url)).send().await.unwrap();
    assert!(deleted.status().is_success(), "{}", server.process.log());
    assert_eq!(server.get("/api/v1/endpoints/old/summary").await.status(), 404);

    std::fs::remove_file(disk.filler()).unwrap();
    recovers(&server).await;
    completes(&server, 8.0).await;
    hook.gets_alert("service_degraded", "resolved").await;

    assert!(server.process.terminate().success());
    disk.fill();
    let copy = folder.path().join(DATABASE_FILE);
    let backup = disk.inferscope(&["backup", copy.to_str().unwrap()]).output().unwrap();
    assert!(backup.status.success(), "{}", String::from_utf8_lossy(&backup.stderr));
    completes(&Server::start(folder.path(), &["serve"]), 8.0).await;
    completes(&Server::from_command(&mut disk.inferscope(&arguments)), 8.0).await;
}
