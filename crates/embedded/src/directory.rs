//! The data directory, made ready for Postgres and kept from other Berths.

use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::account::Account;
use crate::error::{EmbeddedError, Result, cannot};
use crate::leftovers::{POLL, PidFile};

/// A socket's whole path must fit in 104 bytes on macOS.
const LONGEST_SOCKET_DIR: usize = 85;

pub(crate) struct Directory {
    pub(crate) account: Account,
    pub(crate) bin: PathBuf,
    pub(crate) data: PathBuf,
    pub(crate) log: PathBuf,
    pub(crate) socket_dir: PathBuf,
    _lock: File,
}

impl Directory {
    /// Creates the database if there is none.
    pub(crate) fn open(dir: &Path) -> Result<Self> {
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
        if let Some(earlier) = PidFile::read(&data) {
            crate::leftovers::clear(&data, &earlier.socket_dir)?;
            remove_if_temporary(&earlier.socket_dir);
        }
        let socket_dir = socket_dir(&account, &data)?;
        Ok(Self { account, bin, data, log: dir.join("postgres.log"), socket_dir, _lock: lock })
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        remove_if_temporary(&self.socket_dir);
    }
}

/// The data directory stays, because it is never empty.
fn remove_if_temporary(socket_dir: &Path) {
    let _ = fs::remove_dir(socket_dir);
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
