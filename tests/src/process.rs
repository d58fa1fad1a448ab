//! Child processes, directories and ports that end with the test process, however it ends.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, process};

use nix::unistd::{Uid, User};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::Command;

/// Leads the process group of every child. Its input closes when the test process ends, even by SIGKILL, and it
/// then ends its own group. Destructors could not do this: statics have none, and an aborted test runs none.
const SUPERVISOR: &str = r#"trap '' INT HUP; read _; kill -INT 0; sleep 1; rm -rf "$0"; kill -KILL 0"#;

struct Supervisor {
    leader: process::Child,
    folder: PathBuf,
}

static SUPERVISION: LazyLock<Supervisor> = LazyLock::new(|| {
    let folder = reachable(tempfile::Builder::new().prefix("berth-test-").tempdir().unwrap()).keep();
    let mut shell = process::Command::new("sh");
    shell.args(["-c", SUPERVISOR]).arg(&folder).process_group(0);
    let leader = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    Supervisor { leader, folder }
});

/// A command whose process is killed when dropped, and cannot outlive the test process. It inherits none of the
/// developer's own settings for Berth, Postgres or telemetry.
pub fn supervised(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.process_group(SUPERVISION.leader.id() as i32).kill_on_drop(true).stdin(Stdio::null());
    for (name, _) in env::vars_os() {
        let is_setting = ["BERTH_", "OTEL_", "PG"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
        if is_setting && name != "BERTH_POSTGRES_BIN" {
            command.env_remove(name);
        }
    }
    command
}

/// A new directory, which an unprivileged Postgres can reach.
pub fn scratch() -> TempDir {
    reachable(tempfile::tempdir_in(&SUPERVISION.folder).unwrap())
}

fn reachable(folder: TempDir) -> TempDir {
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    folder
}

/// As [`supervised`], for Postgres and PgBouncer, which refuse to run as root. `home` becomes theirs.
pub(crate) fn unprivileged(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = supervised(program);
    if Uid::effective().is_root() {
        let user = User::from_name("nobody").unwrap().expect("as root, the tests need the user `nobody`");
        nix::unistd::chown(home, Some(user.uid), Some(user.gid)).unwrap();
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command.current_dir(home);
    command
}

pub(crate) fn log_to(command: &mut Command, path: &Path) {
    let log = File::options().create(true).append(true).open(path).unwrap();
    command.stdout(log.try_clone().unwrap()).stderr(log);
}

pub(crate) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// A loopback port that stays free while its server restarts: it is below the range that the system hands out.
pub fn free_port() -> u16 {
    const FIRST: u32 = 10_000;
    const COUNT: u32 = 22_000;
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..COUNT)));
    let mut ports = (0..COUNT).map(|_| (FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT) as u16);
    // Bound but never listening, so that a copy in a child that another thread is forking cannot keep the port.
    let is_free = |port: &u16| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, *port).into()).is_ok()
    };
    ports.find(is_free).expect("no port is free")
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `BERTH_RELEASED_BIN`, or else the last release's `berth` as `scripts/build-released` leaves it.
pub fn released_binary() -> PathBuf {
    let built = || env::current_exe().unwrap().ancestors().nth(3).unwrap().join("released/berth");
    let path = env::var_os("BERTH_RELEASED_BIN").map_or_else(built, |path| repository().join(path));
    assert!(path.is_file(), "{} does not exist: run scripts/build-released, or set BERTH_RELEASED_BIN", path.display());
    path
}

/// `BERTH_BIN`, or else the `berth` of the build that this test belongs to.
pub fn berth_binary() -> PathBuf {
    let built = || env::current_exe().unwrap().ancestors().nth(2).unwrap().join("berth");
    let path = env::var_os("BERTH_BIN").map_or_else(built, |path| repository().join(path));
    assert!(path.is_file(), "{} does not exist: run `cargo build` first, or set BERTH_BIN", path.display());
    path
}
