use std::fs;
use std::os::unix::fs::PermissionsExt;

use berth_embedded::{Embedded, EmbeddedError};
use berth_tests::{Signal, scratch};
use nix::sys::signal::kill;
use nix::unistd::{Pid, geteuid};
use sqlx::{Connection, PgConnection};

use super::*;

async fn cluster_names(postgres: &Embedded) -> Vec<String> {
    let store = Store::connect(&postgres.url()).await.unwrap();
    store.clusters().await.unwrap().into_iter().map(|cluster| cluster.name).collect()
}

#[tokio::test]
async fn a_directory_with_a_long_odd_name_is_private_locked_and_survives_a_killed_postgres() {
    let home = scratch();
    let dir = home.path().join(format!("it's my data, {}", "x".repeat(120)));
    fs::create_dir_all(dir.join("postgres.new-1/left-by-a-killed-first-start")).unwrap();
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o700)).unwrap();
    let postgres = Embedded::start(&dir).await.unwrap();
    Store::connect(&postgres.url()).await.unwrap().ensure_cluster("kept").await.unwrap();

    let mut connection = PgConnection::connect(&postgres.url()).await.unwrap();
    let settings = sqlx::query_as("SELECT current_setting('listen_addresses'), current_setting('fsync')");
    assert_eq!((String::new(), "on".to_owned()), settings.fetch_one(&mut connection).await.unwrap());
    assert_eq!(fs::metadata(postgres.socket_dir()).unwrap().permissions().mode() & 0o077, 0);
    assert!(matches!(Embedded::start(&dir).await, Err(EmbeddedError::InUse(_))));

    kill(Pid::from_raw(postgres.pid().cast_signed()), Signal::SIGKILL).unwrap();
    postgres.stop().await;
    let postgres = Embedded::start(&dir).await.unwrap();
    assert_eq!(cluster_names(&postgres).await, ["kept"]);

    let socket_dir = postgres.socket_dir().to_owned();
    postgres.stop().await;
    assert!(!socket_dir.exists() && !dir.join("postgres/postmaster.pid").exists());
}

#[tokio::test]
async fn a_directory_out_of_reach_is_named_in_the_refusal() {
    let home = scratch();
    let closed = home.path().join("closed");
    fs::create_dir(&closed).unwrap();
    fs::set_permissions(&closed, fs::Permissions::from_mode(0o400)).unwrap();

    let error = Embedded::start(&closed.join("data")).await.unwrap_err();
    assert_eq!(matches!(error, EmbeddedError::Unreachable { .. }), geteuid().is_root(), "{error}");
    assert!(error.to_string().contains("closed/data"), "{error}");
}

#[tokio::test]
async fn a_database_of_a_version_that_is_not_installed_is_left_alone() {
    let home = scratch();
    fs::create_dir(home.path().join("postgres")).unwrap();
    fs::write(home.path().join("postgres/PG_VERSION"), "99\n").unwrap();
    let error = Embedded::start(home.path()).await.unwrap_err();
    assert!(error.to_string().contains("Postgres 99"), "{error}");
}
