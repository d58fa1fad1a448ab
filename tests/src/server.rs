//! A `berth serve` process.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use berth_client::Client;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::process::Child;

use crate::process::{log_to, read_log};
use crate::{Authority, Cli, Database, Get, WAIT_LIMIT, berth_binary, cli, eventually, free_port, scratch, supervised};

const LOG_LINES_SHOWN: usize = 60;

#[derive(Default)]
#[must_use]
pub struct ServerBuilder {
    binary: Option<PathBuf>,
    database: Option<Database>,
    /// The flag that says where state is kept, and its value.
    storage: Option<[OsString; 2]>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    token: Option<String>,
    authority: Option<Authority>,
}

impl ServerBuilder {
    /// Instead of the one under test.
    pub fn binary(self, path: impl Into<PathBuf>) -> Self {
        Self { binary: Some(path.into()), ..self }
    }

    /// Instead of a fresh one. Servers on one database are replicas.
    pub fn database(self, database: &Database) -> Self {
        Self { database: Some(database.clone()), ..self.database_url(database.url()) }
    }

    pub fn database_url(self, url: impl Into<OsString>) -> Self {
        Self { storage: Some(["--database-url".into(), url.into()]), ..self }
    }

    /// Runs on the embedded database.
    pub fn data_dir(self, path: impl AsRef<Path>) -> Self {
        Self { storage: Some(["--data-dir".into(), path.as_ref().into()]), ..self }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// The token that [`Server::client`] and [`Server::cli`] present.
    pub fn token(self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self }
    }

    /// Serves TLS with a certificate from `authority`, which the server's clients and peers then trust.
    pub fn tls(self, authority: &Authority) -> Self {
        let certificate = authority.issue("berth", &["127.0.0.1"]);
        Self { authority: Some(authority.clone()), ..self }
            .env("BERTH_TLS_CERT", &certificate.path)
            .env("BERTH_TLS_KEY", &certificate.key_path)
            .env("BERTH_TLS_PEER_CA", authority.path())
    }

    /// Starts the server and waits until it is ready.
    pub async fn start(self) -> Server {
        let mut server = self.with_storage().await.spawn();
        server.wait_until_ready().await;
        server
    }

    /// What a server that must refuse to start says.
    pub async fn refusal(self) -> String {
        let mut server = self.with_storage().await.spawn();
        assert!(!server.wait().await.success(), "the server ended without an error");
        server.logs()
    }

    /// Starts the server without waiting. It must have been given a database or a directory.
    pub fn spawn(self) -> Server {
        let [address, http_address] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
        let mut server = Server { settings: self, address, http_address, process: None, home: scratch() };
        server.respawn();
        server
    }

    async fn with_storage(self) -> Self {
        if self.storage.is_some() { self } else { self.database(&Database::fresh().await) }
    }
}

/// Killed when dropped. If the test is failing, the end of its log is printed.
pub struct Server {
    process: Option<Child>,
    settings: ServerBuilder,
    address: String,
    http_address: String,
    home: TempDir,
}

impl Server {
    /// A ready server on a fresh database.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    pub fn database(&self) -> &Database {
        self.settings.database.as_ref().expect("the server was not given a Database")
    }

    /// The gRPC port, as `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn http_url(&self) -> String {
        format!("{}://{}", if self.settings.authority.is_some() { "https" } else { "http" }, self.http_address)
    }

    /// A client on a new connection, which retries while the server is unavailable.
    pub fn client(&self) -> Client {
        let builder = self.client_builder();
        self.settings.token.iter().fold(builder, berth_client::Builder::token).build().unwrap()
    }

    /// Trusts the server, and has no credential yet.
    pub fn client_builder(&self) -> berth_client::Builder {
        let builder = Client::builder(&self.address).retry_for(WAIT_LIMIT);
        self.settings.authority.iter().fold(builder, |builder, authority| builder.ca_certificate(authority.pem()))
    }

    /// A `berth` command aimed at this server.
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
        let command = cli(args).env("BERTH_SERVER", &self.address);
        self.settings.token.iter().fold(command, |command, token| command.env("BERTH_TOKEN", token))
    }

    /// A request to the HTTP port, with no credential. Await it to send it.
    pub fn get(&self, path: &str) -> Get {
        Get::new(&self.http_address, self.settings.authority.clone(), path)
    }

    /// The value of a series, given as /metrics writes it, with any labels. One that is absent counts as 0.
    pub async fn metric(&self, series: &str) -> f64 {
        let page = self.get("/metrics").await;
        let value = page.body.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.map_or(0.0, |value| value.parse().unwrap())
    }

    pub async fn is_ready(&self) -> bool {
        self.get("/readyz").send().await.is_ok_and(|page| page.status == 200)
    }

    pub async fn wait_until_ready(&mut self) {
        eventually("the server is ready", async || {
            assert!(self.is_running(), "the server ended before it was ready");
            self.is_ready().await
        })
        .await;
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.try_wait().unwrap().is_none())
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().and_then(Child::id).expect("the server is not running")
    }

    /// A figure of the process's `status` file, such as `VmHWM` in KiB or `Threads`. Only Linux has one.
    pub fn process_status(&self, name: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        line.split_whitespace().next()?.parse().ok()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// With SIGKILL.
    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait().await;
    }

    /// With SIGTERM.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    pub async fn wait(&mut self) -> ExitStatus {
        let mut process = self.process.take().expect("the server is not running");
        tokio::time::timeout(WAIT_LIMIT, process.wait()).await.expect("the server did not end").unwrap()
    }

    /// Kills the server if it is running, starts it again on the same ports, and waits until it is ready.
    pub async fn restart(&mut self) {
        if self.is_running() {
            self.kill().await;
        }
        self.respawn();
        self.wait_until_ready().await;
    }

    /// Stops the server, starts the binary under test in its place, and waits until that is ready.
    pub async fn upgrade(&mut self) {
        assert!(self.stop().await.success());
        self.settings.binary = None;
        self.restart().await;
    }

    /// Starts a server that has ended, without waiting.
    pub fn respawn(&mut self) {
        let ServerBuilder { storage, args, env, .. } = &self.settings;
        let mut command = supervised(self.settings.binary.clone().unwrap_or_else(berth_binary));
        command.arg("serve").args(storage.as_ref().expect("give the server a database")).args(args);
        command.env("BERTH_LISTEN", &self.address).env("BERTH_HTTP_LISTEN", &self.http_address);
        log_to(command.envs(env.iter().cloned()), &self.log_path());
        self.process = Some(command.spawn().unwrap());
    }

    /// All that it has written, across restarts.
    pub fn logs(&self) -> String {
        read_log(&self.log_path())
    }

    fn log_path(&self) -> PathBuf {
        self.home.path().join("server.log")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.logs();
            let lines: Vec<_> = logs.lines().collect();
            let last = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- the log of the server at {} ends:\n{}", self.address, last.join("\n"));
        }
    }
}
