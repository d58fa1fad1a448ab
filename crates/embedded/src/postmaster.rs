//! One run of the Postgres process.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::directory::Directory;
use crate::error::{EmbeddedError, Result, cannot};
use crate::leftovers::{self, PidFile};
use crate::log::Log;

const SETTINGS: [&str; 11] = [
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
    // Any crash then ends the postmaster too, so that there is one way back and Berth's log tells of it.
    "restart_after_crash=off",
];

/// Dropping it stops it.
pub(crate) struct Postmaster {
    process: Child,
    watchdog: Option<Child>,
    log: Log,
}

impl Postmaster {
    pub(crate) fn spawn(directory: &Directory) -> Result<Self> {
        let Directory { account, bin, data, socket_dir, .. } = directory;
        leftovers::clear(data, socket_dir)?;
        let program = bin.join("postgres");
        let (output, stderr) = io::pipe().map_err(cannot("run", &program))?;
        let file = File::options().create(true).append(true).open(&directory.log).ok();
        let log = Log::follow(output, file).map_err(cannot("run", &program))?;
        let mut command = account.command(&program);
        command.arg("-D").arg(data).arg("-k").arg(socket_dir).stdout(Stdio::null()).stderr(stderr);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        let process = command.spawn().map_err(cannot("run", &program))?;
        Ok(Self { watchdog: watchdog(&process).ok(), process, log })
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub(crate) fn is_ready(&self, directory: &Directory) -> bool {
        PidFile::read(&directory.data).is_some_and(|file| file.pid == self.pid() && file.is_ready)
    }

    /// Fails, in Postgres's own words, if it has ended.
    pub(crate) fn check_running(&mut self, directory: &Directory) -> Result<()> {
        let Some(status) = self.process.try_wait().map_err(cannot("watch", &directory.data))? else { return Ok(()) };
        // The log ends only when its orphans have.
        leftovers::clear(&directory.data, &directory.socket_dir)?;
        let output = format!("it ended with {status}, and its log with: {}", self.log.last_lines());
        Err(EmbeddedError::Failed { program: "postgres", output })
    }
}

impl Drop for Postmaster {
    fn drop(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.kill();
            let _ = watchdog.wait();
        }
        if matches!(self.process.try_wait(), Ok(None)) {
            // SIGINT is Postgres's fast shutdown: it ends sessions, and writes a checkpoint.
            let _ = kill(self.pid(), Signal::SIGINT);
            let _ = self.process.wait();
        }
    }
}

/// Stops Postgres if this process is killed: the watchdog's input then ends.
fn watchdog(postgres: &Child) -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"read -r _; kill -INT "$0""#, &postgres.id().to_string()]);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/").process_group(0).spawn()
}
