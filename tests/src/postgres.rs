//! Private Postgres instances, and a fresh database for each test.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, OnceCell};

use crate::pgbouncer::PgBouncer;
use crate::process::{log_to, read_log, unprivileged};
use crate::{eventually, free_port, scratch};

const SETTINGS: [&str; 6] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=300",
    "shared_buffers=32MB",
    "dynamic_shared_memory_type=mmap",
    // Otherwise each new connection loads it.
    "shared_preload_libraries=plpgsql",
];

/// One of the programs that come with Postgres, such as `pg_dump`.
pub fn postgres_program(name: &str) -> PathBuf {
    berth_embedded::postgres_bin_dir().unwrap().join(name)
}

/// A running instance on loopback. Clones share it, and it ends with the last of them.
#[derive(Clone)]
pub struct Postgres(Arc<Instance>);

struct Instance {
    port: u16,
    fsync: bool,
    env: Vec<(&'static str, OsString)>,
    process: Mutex<Option<Child>>,
    pooler: Option<PgBouncer>,
    databases: AtomicU32,
    home: TempDir,
}

impl Postgres {
    /// An instance of the test's own, to crash or restore. Other tests use [`Database::fresh`].
    /// Without fsync a commit still survives a crash of Postgres, though not of the machine.
    pub async fn start() -> Self {
        Self::start_with(false, Vec::new()).await
    }

    pub async fn start_with(fsync: bool, env: Vec<(&'static str, OsString)>) -> Self {
        let (home, port) = (scratch(), free_port());
        let mut initdb = unprivileged(postgres_program("initdb"), home.path());
        initdb.args(["-D", "data", "-U", "berth", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]);
        run(initdb.arg("--wal-segsize=1")).await;
        let pooler = match env::var_os("BERTH_TEST_PGBOUNCER") {
            Some(_) => Some(PgBouncer::start(port).await),
            None => None,
        };
        let (process, databases) = Default::default();
        let postgres = Self(Arc::new(Instance { port, fsync, env, process, pooler, databases, home }));
        postgres.resume().await;
        postgres
    }

    pub async fn database(&self) -> Database {
        let name = format!("test_{}", self.0.databases.fetch_add(1, Ordering::Relaxed));
        self.execute(&format!("CREATE DATABASE {name}")).await;
        Database { postgres: self.clone(), name }
    }

    /// The maintenance database, with the templates dropped. Each crash and backup then has a third of the files to go
    /// through, but [`Self::database`] no longer works.
    pub async fn only_database(&self) -> Database {
        self.execute("UPDATE pg_database SET datistemplate = false").await;
        self.execute("DROP DATABASE template0").await;
        self.execute("DROP DATABASE template1").await;
        Database { postgres: self.clone(), name: "postgres".into() }
    }

    /// Runs one statement in the maintenance database.
    pub async fn execute(&self, statement: &str) {
        let mut connection = PgConnection::connect(&url(self.0.port, "postgres")).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await.expect(statement);
    }

    /// Ends every process at once, with no checkpoint, so that the next start must recover from the log.
    pub async fn crash(&self) {
        let mut process = self.0.process.lock().await.take().expect("Postgres is not running");
        quit(&process);
        process.wait().await.unwrap();
    }

    /// Starts it again, on the same port, and waits until it takes connections.
    pub async fn resume(&self) {
        let Instance { port, fsync, env, home, .. } = &*self.0;
        let log = home.path().join("postgres.log");
        let mut command = unprivileged(postgres_program("postgres"), home.path());
        command.args(["-D", "data", "-p", &port.to_string()]).args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        command.args(["-c", &format!("fsync={fsync}")]).envs(env.iter().cloned());
        log_to(command.kill_on_drop(false), &log);
        let mut process = command.spawn().unwrap();
        eventually("Postgres takes connections", async || {
            assert!(process.try_wait().unwrap().is_none(), "Postgres ended:\n{}", read_log(&log));
            PgConnection::connect(&url(*port, "postgres")).await.is_ok()
        })
        .await;
        *self.0.process.lock().await = Some(process);
    }

    /// Waits until it takes connections, and starts it again if it has ended by itself.
    pub async fn revive(&self) {
        let has_ended = eventually("Postgres ends or takes connections", async || {
            let has_ended = self.0.process.lock().await.as_mut().unwrap().try_wait().unwrap().is_some();
            (has_ended || PgConnection::connect(&url(self.0.port, "postgres")).await.is_ok()).then_some(has_ended)
        });
        if has_ended.await {
            self.resume().await;
        }
    }

    /// Copies the files of an instance that is not running.
    pub async fn back_up(&self) {
        let _ = fs::remove_dir_all(self.home().join("backup"));
        run(unprivileged("cp", self.home()).args(["-Rp", "data", "backup"])).await;
    }

    /// Replaces the files of an instance that is not running with the backup, which this uses up.
    pub fn restore(&self) {
        fs::remove_dir_all(self.home().join("data")).unwrap();
        fs::rename(self.home().join("backup"), self.home().join("data")).unwrap();
    }

    fn home(&self) -> &Path {
        self.0.home.path()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(process) = self.process.get_mut() {
            quit(process);
        }
    }
}

/// Unlike SIGKILL, this takes the backends and the shared memory with it.
fn quit(postmaster: &Child) {
    if let Some(pid) = postmaster.id() {
        let _ = kill(Pid::from_raw(pid as i32), Signal::SIGQUIT);
    }
}

async fn run(command: &mut Command) {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

fn url(port: u16, database: &str) -> String {
    format!("postgres://berth@127.0.0.1:{port}/{database}?sslmode=disable")
}

#[derive(Clone)]
pub struct Database {
    postgres: Postgres,
    name: String,
}

impl Database {
    /// An empty database in the instance that the tests of this process share.
    pub async fn fresh() -> Self {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        SHARED.get_or_init(Postgres::start).await.database().await
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The port that servers are given: PgBouncer's, if the tests run through it.
    pub fn port(&self) -> u16 {
        let instance = &self.postgres.0;
        instance.pooler.as_ref().map_or(instance.port, PgBouncer::port)
    }

    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// Never through PgBouncer.
    pub fn direct_url(&self) -> String {
        self.url_at(self.postgres.0.port)
    }

    /// Through a proxy on loopback.
    pub fn url_at(&self, port: u16) -> String {
        url(port, &self.name)
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.direct_url()).await.unwrap()
    }

    pub async fn execute(&self, statements: &str) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.connect().await).await.unwrap();
    }

    /// The one `bigint` that a query returns.
    pub async fn count(&self, query: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(query)).fetch_one(&mut self.connect().await).await.expect(query)
    }
}
