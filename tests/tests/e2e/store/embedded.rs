use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use berth_embedded::{Embedded, EmbeddedError};
use berth_tests::{Server, Signal, eventually, node, pod, scratch};
use nix::sys::signal::kill;
use nix::unistd::{Pid, geteuid};
use sqlx::{Connection, PgConnection};

use super::*;

async fn cluster_names(postgres: &Embedded) -> Vec<String> {
    let store = Store::connect(&postgres.url()).await.unwrap();
    store.clusters().await.unwrap().into_iter().map(|cluster| cluster.name).collect()
}

fn postmaster(dir: &Path) -> Pid {
    let file = fs::read_to_string(dir.join("postgres/postmaster.pid")).unwrap();
    Pid::from_raw(file.lines().next().unwrap().parse().unwrap())
}

async fn probes(server: &Server) -> [u16; 2] {
    [server.get("/healthz").await.status, server.get("/readyz").await.status]
}

#[tokio::test]
async fn a_killed_postgres_is_started_again_although_it_left_a_backend_behind() {
    let home = scratch();
    let dir = home.path().join("data");
    let server = Server::builder().data_dir(&dir).start().await;
    server.schedule((node("a"), pod("before"))).await;
    let url = format!("postgres:///postgres?host={}&user=berth", dir.join("postgres").display());
    let mut connection = PgConnection::connect(&url).await.unwrap();
    let backend = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut connection).await.unwrap();

    // Like one that is busy, it does not notice that the postmaster has gone.
    kill(Pid::from_raw(backend), Signal::SIGSTOP).unwrap();
    kill(postmaster(&dir), Signal::SIGKILL).unwrap();

    eventually("it is started again", async || server.logs().contains("Postgres is running again")).await;
    assert!(server.logs().contains("SIGKILL"));
    assert_eq!(server.schedule(pod("after")).await[0].node, "a");
    assert_eq!(server.pods("default").await.len(), 2);
    server.verify().await;
}

#[tokio::test]
async fn a_postgres_that_cannot_start_again_says_why_and_fails_both_probes_until_it_can() {
    let home = scratch();
    let dir = home.path().join("data");
    let mut server = Server::builder().data_dir(&dir).start().await;
    let (control, aside) = (dir.join("postgres/global/pg_control"), dir.join("postgres/pg_control"));
    fs::rename(&control, &aside).unwrap();
    kill(postmaster(&dir), Signal::SIGQUIT).unwrap();

    eventually("the log says why", async || server.logs().contains("could not find the database system")).await;
    assert_eq!(probes(&server).await, [503, 503]);

    // A full disk leaves this.
    fs::write(dir.join("postgres/postmaster.pid"), "").unwrap();
    fs::rename(&aside, &control).unwrap();
    eventually("both probes pass", async || probes(&server).await == [200, 200]).await;
    assert_eq!(server.schedule((node("a"), pod("p"))).await[0].node, "a");
    assert!(server.stop().await.success());
    assert!(!dir.join("postgres/postmaster.pid").exists());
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

    kill(postmaster(&dir), Signal::SIGKILL).unwrap();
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
