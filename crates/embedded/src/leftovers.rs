//! Clears what an earlier Postgres left behind: processes and lock files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::error::{EmbeddedError, Result};

pub(crate) const POLL: Duration = Duration::from_millis(5);
const STOP_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct PidFile {
    pub(crate) pid: Pid,
    pub(crate) socket_dir: PathBuf,
    pub(crate) is_ready: bool,
}

impl PidFile {
    pub(crate) fn read(data: &Path) -> Option<Self> {
        let bytes = fs::read(data.join("postmaster.pid")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let line = |number| text.lines().nth(number).unwrap_or_default().trim();
        let pid = line(0).parse().ok().filter(|pid| *pid > 1)?;
        Some(Self { pid: Pid::from_raw(pid), socket_dir: line(4).into(), is_ready: line(7) == "ready" })
    }
}

/// The caller must have the directory's lock, so that any Postgres found there is an orphan.
pub(crate) fn clear(data: &Path, socket_dir: &Path) -> Result<()> {
    let postmaster = PidFile::read(data).map(|file| file.pid).filter(|pid| serves(*pid, data));
    if let Some(pid) = postmaster {
        let _ = kill(pid, Signal::SIGINT);
    }
    let deadline = Instant::now() + STOP_TIMEOUT;
    while postmaster.is_some_and(|pid| serves(pid, data)) || kill_backends(data) > 0 {
        if Instant::now() > deadline {
            let output = format!("an earlier Postgres is still using {}", data.display());
            return Err(EmbeddedError::Failed { program: "postgres", output });
        }
        sleep(POLL);
    }
    // Postgres would take any process that has the old id by now, even a zombie, for a running server. It also refuses
    // the empty lock file that a full disk can leave.
    for file in [data.join("postmaster.pid"), socket_dir.join(".s.PGSQL.5432.lock"), socket_dir.join(".s.PGSQL.5432")] {
        let _ = fs::remove_file(file);
    }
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

/// Counts them too. A busy backend outlives a killed postmaster, and must not meet its successor.
///
/// Every Postgres process works in its data directory. Without /proc this sees none.
fn kill_backends(data: &Path) -> usize {
    let is_backend = |process: &PathBuf| {
        fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == data)
            && fs::read_to_string(process.join("comm")).is_ok_and(|name| name.trim() == "postgres")
    };
    let backends = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_backend);
    let pids = backends.filter_map(|process| process.file_name()?.to_str()?.parse().ok());
    pids.filter(|pid| kill(Pid::from_raw(*pid), Signal::SIGKILL).is_ok()).count()
}
