//! Starts and stops the Postgres process.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::account::Account;
use crate::error::{EmbeddedError, Result, cannot};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(5);
/// A socket's whole path must fit in 104 bytes on macOS.
const LONGEST_SOCKET_DIR: usize = 85;

const SETTINGS: [&str; 10] = [
    "listen_addresses=",
    "port=5432",
    "fsync=on",
    "synchronous_commit=on",
    "shared_buffers=256MB",
    "wal_buffers=16MB",
    "max_wal_size=2GB",
    "max_connections=200",
    "jit=off",
    // Containers often have a /dev/shm too small for parallel workers, and no query here gains from them.
    "max_parallel_workers_per_gather=0",
];

/// A running Postgres. Dropping it stops it.
#[derive(Debug)]
pub struct Embedded {
    postgres: Child,
    watchdog: Option<Child>,
    socket_dir: PathBuf,
    _lock: File,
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

    fn start_blocking(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).map_err(cannot("create", dir))?;
        let dir = dir.canonicalize().map_err(cannot("resolve", dir))?;
        let lock = lock(&dir)?;
        let data = dir.join("postgres");
        let version = fs::read_to_string(data.join("PG_VERSION")).ok().and_then(|text| text.trim().parse().ok());
        let bin = crate::binaries::find(version)?;
        let account = Account::for_data(&data)?;
        account.admit_to(&dir)?;
        if version.is_none() {
            initialize(&bin, &account, &dir, &data)?;
        }
        end_orphan(&data)?;

        let socket_dir = socket_dir(&account, &data)?;
        let log_path = dir.join("postgres.log");
        let log = File::create(&log_path).map_err(cannot("create", &log_path))?;
        let mut command = account.command(&bin.join("postgres"));
        command.arg("-D").arg(&data).arg("-k").arg(&socket_dir).stdout(Stdio::null()).stderr(log);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        let postgres = command.spawn().map_err(cannot("run", &bin.join("postgres")))?;
        let mut embedded = Self { watchdog: watchdog(&postgres).ok(), postgres, socket_dir, _lock: lock };
        embedded.await_ready(&data, &log_path)?;
        Ok(embedded)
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

    /// The postmaster's process id.
    pub fn pid(&self) -> u32 {
        self.postgres.id()
    }

    /// Shuts down cleanly, without blocking the async threads.
    pub async fn stop(self) {
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }

    fn await_ready(&mut self, data: &Path, log: &Path) -> Result<()> {
        // There is no deadline: recovery takes as long as it takes, and a failure ends the process.
        while matches!(self.postgres.try_wait(), Ok(None)) {
            if PidFile::read(data).is_some_and(|file| file.pid.as_raw().unsigned_abs() == self.pid() && file.is_ready) {
                return Ok(());
            }
            sleep(POLL);
        }
        Err(EmbeddedError::Failed { program: "postgres", output: fs::read_to_string(log).unwrap_or_default() })
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.kill();
            let _ = watchdog.wait();
        }
        if matches!(self.postgres.try_wait(), Ok(None)) {
            // SIGINT is Postgres's fast shutdown: it ends sessions, and writes a checkpoint.
            let _ = kill(Pid::from_raw(self.pid().cast_signed()), Signal::SIGINT);
            let _ = self.postgres.wait();
        }
        // This removes only a temporary socket directory: the data directory is never empty.
        let _ = fs::remove_dir(&self.socket_dir);
    }
}

/// Stops Postgres if this process is killed: the watchdog's input then ends.
fn watchdog(postgres: &Child) -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"read -r _; kill -INT "$0""#, &postgres.id().to_string()]);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/").process_group(0).spawn()
}

/// The kernel drops the lock with the process, however that ends.
fn lock(dir: &Path) -> Result<File> {
    let path = dir.join("lock");
    let file = File::create(&path).map_err(cannot("create", &path))?;
    // A process that was just killed, or a child between fork and exec, may keep it for a moment more.
    let deadline = Instant::now() + Duration::from_millis(500);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL),
            Err(TryLockError::WouldBlock) => return Err(EmbeddedError::InUse(dir.into())),
            Err(TryLockError::Error(error)) => return Err(cannot("lock", &path)(error)),
        }
    }
}

/// Builds the database aside and renames it, so that a first start that is cut short leaves nothing half made.
fn initialize(bin: &Path, account: &Account, dir: &Path, data: &Path) -> Result<()> {
    const PREFIX: &str = "postgres.new-";
    for entry in fs::read_dir(dir).map_err(cannot("read", dir))?.flatten() {
        if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let new = dir.join(format!("{PREFIX}{}", std::process::id()));
    account.create_private_dir(&new)?;
    let mut initdb = account.command(&bin.join("initdb"));
    initdb.args(["--username=berth", "--auth=trust", "--encoding=UTF8", "--locale=C", "-D"]).arg(&new);
    let output = initdb.output().map_err(cannot("run", &bin.join("initdb")))?;
    if !output.status.success() {
        return Err(EmbeddedError::Failed {
            program: "initdb",
            output: String::from_utf8_lossy(&output.stderr).into(),
        });
    }
    fs::rename(&new, data).map_err(cannot("create", data))?;
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(cannot("sync", dir))
}

/// The data directory itself, unless its path is too long for a socket or would need quoting in a setting.
fn socket_dir(account: &Account, data: &Path) -> Result<PathBuf> {
    let is_plain = |path: &str| !path.contains([',', '"']) && !path.contains(char::is_whitespace);
    if data.to_str().is_some_and(|path| path.len() <= LONGEST_SOCKET_DIR && is_plain(path)) {
        return Ok(data.into());
    }
    let dir = PathBuf::from(format!("/tmp/berth-{}", uuid::Uuid::new_v4().simple()));
    account.create_private_dir(&dir)?;
    Ok(dir)
}

struct PidFile {
    pid: Pid,
    socket_dir: PathBuf,
    is_ready: bool,
}

impl PidFile {
    fn read(data: &Path) -> Option<Self> {
        let bytes = fs::read(data.join("postmaster.pid")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let line = |number| text.lines().nth(number).unwrap_or_default().trim();
        let pid = line(0).parse().ok().filter(|pid| *pid > 1)?;
        Some(Self { pid: Pid::from_raw(pid), socket_dir: line(4).into(), is_ready: line(7) == "ready" })
    }
}

/// Stops the Postgres that a killed berth left running, or clears the lock files of one that died too.
fn end_orphan(data: &Path) -> Result<()> {
    let Some(PidFile { pid, socket_dir, .. }) = PidFile::read(data) else { return Ok(()) };
    if serves(pid, data) {
        let _ = kill(pid, Signal::SIGINT);
    }
    let deadline = Instant::now() + START_TIMEOUT;
    // Backends outlive a killed postmaster for a moment, and must not meet its successor.
    while serves(pid, data) || has_backends(data) {
        if Instant::now() > deadline {
            let output = format!("an earlier Postgres is still using {}", data.display());
            return Err(EmbeddedError::Failed { program: "postgres", output });
        }
        sleep(POLL);
    }
    // Postgres would take any process that has the old id by now, even a zombie, for a running server.
    for file in [data.join("postmaster.pid"), socket_dir.join(".s.PGSQL.5432.lock"), socket_dir.join(".s.PGSQL.5432")] {
        let _ = fs::remove_file(file);
    }
    let _ = fs::remove_dir(socket_dir);
    Ok(())
}

/// Whether the process is the postmaster of this directory. Its id may have gone to another since.
fn serves(pid: Pid, data: &Path) -> bool {
    let arguments = fs::read(format!("/proc/{pid}/cmdline")).or_else(|_| {
        Command::new("ps").args(["-ww", "-o", "args=", "-p", &pid.to_string()]).output().map(|ps| ps.stdout)
    });
    let spaced = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\0', " ");
    arguments.is_ok_and(|arguments| spaced(&arguments).contains(&format!("postgres -D {} -k", data.display())))
}

/// Every Postgres process works in its data directory. Without /proc this sees none.
fn has_backends(data: &Path) -> bool {
    let is_backend = |process: PathBuf| {
        fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == data)
            && fs::read_to_string(process.join("comm")).is_ok_and(|name| name.trim() == "postgres")
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().any(|entry| is_backend(entry.path()))
}
