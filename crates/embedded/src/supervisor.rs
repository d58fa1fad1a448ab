//! Keeps Postgres running.

use std::convert::Infallible;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::watch;

use crate::directory::Directory;
use crate::error::{EmbeddedError, Result, cannot};
use crate::leftovers::POLL;
use crate::postmaster::Postmaster;

const CHECK_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
/// After a run this long, the pause before a restart is short again.
const STABLE_AFTER: Duration = Duration::from_secs(60);

/// A Postgres that is started again whenever it stops. Dropping this stops it for good.
#[derive(Debug)]
pub struct Embedded {
    socket_dir: PathBuf,
    running: watch::Receiver<bool>,
    /// The thread ends when the sender is dropped.
    supervisor: Option<(mpsc::Sender<Infallible>, JoinHandle<()>)>,
}

impl Embedded {
    /// For root, a directory that an unprivileged user can reach. For others, the XDG data directory.
    pub fn default_dir() -> PathBuf {
        if nix::unistd::geteuid().is_root() {
            return "/var/lib/berth".into();
        }
        let xdg = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        xdg.or_else(|| Some(std::env::home_dir()?.join(".local/share"))).unwrap_or_default().join("berth")
    }

    /// Creates the database if the directory has none, and returns once it takes connections.
    pub async fn start(dir: &Path) -> Result<Self> {
        let dir = dir.to_owned();
        let started = tokio::task::spawn_blocking(move || Self::start_blocking(&dir)).await;
        started.map_err(|error| EmbeddedError::Failed { program: "postgres", output: error.to_string() })?
    }

    pub(crate) fn start_blocking(dir: &Path) -> Result<Self> {
        let directory = Directory::open(dir)?;
        // Restarts add to the log, so it is emptied only here.
        let _ = std::fs::remove_file(&directory.log);
        let socket_dir = directory.socket_dir.clone();
        let ((stop, stopped), (is_running, running)) = (mpsc::channel(), watch::channel(true));
        let supervisor = Supervisor { directory, stopped, is_running };
        let first = supervisor.start()?;
        let thread = std::thread::Builder::new().name("berth-postgres".into()).spawn(move || supervisor.run(first));
        Ok(Self { socket_dir, running, supervisor: Some((stop, thread.map_err(cannot("watch", dir))?)) })
    }

    pub fn url(&self) -> String {
        let escape = |byte: &u8| match byte {
            b'/' | b'.' | b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(*byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        let host: String = self.socket_dir.as_os_str().as_bytes().iter().map(escape).collect();
        format!("postgres:///postgres?host={host}&port=5432&user=berth&sslmode=disable")
    }

    pub fn socket_dir(&self) -> &Path {
        &self.socket_dir
    }

    /// False from when Postgres is found to have stopped until it takes connections again.
    pub fn running(&self) -> watch::Receiver<bool> {
        self.running.clone()
    }

    /// Shuts down cleanly, without blocking the async threads.
    pub async fn stop(self) {
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.supervisor.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

struct Supervisor {
    directory: Directory,
    stopped: mpsc::Receiver<Infallible>,
    is_running: watch::Sender<bool>,
}

impl Supervisor {
    /// There is no deadline: recovery takes as long as it takes, and a failure ends the process.
    fn start(&self) -> Result<Postmaster> {
        let mut postmaster = Postmaster::spawn(&self.directory)?;
        while !postmaster.is_ready(&self.directory) && self.goes_on_after(POLL) {
            postmaster.check_running(&self.directory)?;
        }
        Ok(postmaster)
    }

    fn run(self, first: Postmaster) {
        let (mut started, mut pauses) = (Ok(first), PAUSES.build());
        loop {
            let since = Instant::now();
            let Err(error) = started.and_then(|postmaster| self.watch(postmaster)) else { return };
            self.is_running.send_replace(false);
            if since.elapsed() > STABLE_AFTER {
                pauses = PAUSES.build();
            }
            let pause = pauses.next().unwrap_or(LONGEST_PAUSE);
            tracing::error!(%error, pause = format_args!("{pause:.1?}"), "the private Postgres has stopped; starting it again");
            if !self.goes_on_after(pause) {
                return;
            }
            started = self.start();
        }
    }

    /// Until it ends, which is an error, or is no longer wanted.
    fn watch(&self, mut postmaster: Postmaster) -> Result<()> {
        while self.goes_on_after(CHECK_PERIOD) {
            postmaster.check_running(&self.directory)?;
            if self.is_running.send_if_modified(|was| !std::mem::replace(was, true)) {
                tracing::info!("the private Postgres is running again");
            }
        }
        Ok(())
    }

    fn goes_on_after(&self, pause: Duration) -> bool {
        matches!(self.stopped.recv_timeout(pause), Err(RecvTimeoutError::Timeout))
    }
}
