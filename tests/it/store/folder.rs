//! The data folder, through the binary: what it refuses, who may share it, and its backup.

use std::path::Path;

use inferscope::signal::{History, Millis, Origin, Sink};
use inferscope::store::{DATABASE_FILE, Open, Retention, Store};
use tempfile::TempDir;

use super::fixture::{Fixture, START, busy_minute, sql};
use crate::support::{Server, eventually, recording_path, run_err, run_ok};

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

async fn closed_folder() -> TempDir {
    let fixture = Fixture::new().await;
    fixture.store.close().await;
    fixture.folder
}

/// Every command that opens the folder must say the same, and leave the database's bytes alone.
fn assert_refused(folder: &Path, commands: &[&[&str]], complaint: &str) {
    let before = std::fs::read(folder.join(DATABASE_FILE)).unwrap();
    for arguments in commands {
        let message = run_err(folder, arguments);
        assert!(message.contains(complaint) && message.lines().count() == 1, "{arguments:?}: {message}");
    }
    assert!(before == std::fs::read(folder.join(DATABASE_FILE)).unwrap());
}

#[tokio::test]
async fn sqlite_is_recent_enough_not_to_corrupt_its_log() {
    let fixture = Fixture::new().await;
    let version = "SELECT (parts ->> 0) * 1000000 + (parts ->> 1) * 1000 + (parts ->> 2)
                   FROM (SELECT '[' || replace(sqlite_version(), '.', ',') || ']' AS parts)";
    assert!(fixture.sql(version).await >= 3_051_003);
}

#[tokio::test]
async fn a_database_from_a_newer_release_is_left_alone() {
    let folder = closed_folder().await;
    sql(folder.path(), "INSERT INTO _sqlx_migrations VALUES (9999, 'future', '2099-01-01', 1, x'00', 0)")
        .await;
    assert_refused(
        folder.path(),
        &[&SERVE, &["export", "chat"], &["token", "add", "script"]],
        "newer release",
    );
}

#[tokio::test]
async fn a_damaged_or_foreign_file_is_left_alone() {
    let folder = closed_folder().await;
    let file = folder.path().join(DATABASE_FILE);
    let whole = std::fs::read(&file).unwrap();
    let mut scribbled = whole.clone();
    scribbled[3 * 4096..12 * 4096].fill(0x5a);
    for bytes in [b"not a database at all\n".repeat(100), whole[..whole.len() / 2].to_vec(), scribbled] {
        std::fs::write(&file, bytes).unwrap();
        assert_refused(folder.path(), &[&SERVE], "restore a backup");
    }
    std::fs::write(&file, "").unwrap();
    sql(folder.path(), "CREATE TABLE recipes (name)").await;
    assert_refused(folder.path(), &[&SERVE, &["export", "chat"]], "is not an inferscope database");
}

#[cfg(unix)]
#[tokio::test]
async fn a_read_only_folder_is_named_as_such() {
    use std::os::unix::fs::PermissionsExt;
    let folder = closed_folder().await;
    std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o500)).unwrap();
    assert_refused(folder.path(), &[&SERVE, &["token", "add", "script"]], "is read-only");
    std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o700)).unwrap();
}

#[test]
fn reading_a_folder_without_data_creates_nothing() {
    let parent = TempDir::new().unwrap();
    let copy = parent.path().join("copy.db");
    let message = run_err(&parent.path().join("missing"), &["backup", copy.to_str().unwrap()]);
    assert!(message.contains("holds no inferscope data"), "{message}");
    assert_eq!(parent.path().read_dir().unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_work_beside_a_server_and_its_backup_restores() {
    let parent = TempDir::new().unwrap();
    let (data, restored, copy) =
        (parent.path().join("data"), parent.path().join("restored"), parent.path().join("copy.db"));
    let server = Server::start(&data, &["serve"]);
    assert!(run_err(&data, &SERVE).contains("another inferscope server is already running"));

    run_ok(&data, &["import", "chat", &recording_path("llamacpp")]);
    let exported = run_ok(&data, &["export", "chat", "--step", "10s"]);
    assert!(exported.lines().count() > 3);
    assert_eq!(server.text("/api/v1/endpoints/chat/export.csv?step=10s").await, exported);
    run_ok(&data, &["token", "add", "nightly"]);
    run_ok(&data, &["backup", copy.to_str().unwrap()]);
    assert!(run_err(&data, &["backup", copy.to_str().unwrap()]).contains("already exists"));

    #[cfg(unix)]
    for path in
        data.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([data.clone(), copy.clone()])
    {
        let mode = std::os::unix::fs::PermissionsExt::mode(&path.metadata().unwrap().permissions());
        assert_eq!(mode & 0o077, 0, "{} is not private", path.display());
    }

    std::fs::create_dir(&restored).unwrap();
    std::fs::rename(&copy, restored.join(DATABASE_FILE)).unwrap();
    assert_eq!(run_ok(&restored, &["export", "chat", "--step", "10s"]), exported);
    let _restored_server = Server::start(&restored, &["serve"]);
    assert!(run_ok(&restored, &["token", "list"]).contains("nightly"));
    assert_eq!(sql(&restored, "PRAGMA auto_vacuum").await, 2, "space must still return to the disk");
}

#[tokio::test]
async fn a_server_hears_of_what_another_process_writes() {
    let other = Fixture::new().await;
    let server = Store::open(other.folder.path(), Open::Server(Retention::default())).await.unwrap();
    let changes = server.changes(other.endpoint);
    let mut written = 0;
    eventually("a change", async || {
        written += 1;
        other.store.register("chat", &written.to_string(), "replica", Origin::Imported).await.unwrap();
        changes.has_changed().unwrap().then_some(())
    })
    .await;
    server.close().await;
}

#[tokio::test]
async fn appends_for_a_deleted_endpoint_hold_up_no_other() {
    let fixture = Fixture::new().await;
    let doomed = fixture.replica("doomed").await;
    fixture.scrape(doomed, START, Millis::MINUTE, 90, busy_minute);
    fixture.store.compact().await.unwrap();
    fixture.store.delete_endpoint(fixture.endpoint).await.unwrap();
    fixture.scrape(doomed, START + Millis::minutes(90), Millis::MINUTE, 1, busy_minute);

    let reborn = fixture.store.register("chat", "doomed", "doomed", Origin::Scraped).await.unwrap();
    fixture.scrape(reborn.target, START + Millis::minutes(100), Millis::MINUTE, 1, busy_minute);
    fixture.store.flush().await.unwrap();
    assert_eq!(
        fixture.store.extent(reborn.endpoint).await.unwrap().unwrap().oldest,
        START + Millis::minutes(100)
    );
    assert_eq!(fixture.sql("SELECT (SELECT count(*) FROM chunks) + (SELECT count(*) FROM journal)").await, 1);
}
