//! A process's own clock and disk, as `machine.c` shows them to it.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use berth_tests::{repository, scratch};
use tempfile::NamedTempFile;

/// Where the fields of `struct machine` are.
const CLOCK_OFFSET: u64 = 0;
const DISK_IS_FULL: u64 = 8;
const WRITES_REFUSED: u64 = 16;
const SIZE: u64 = 24;

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let (source, library) = (repository().join("tests/tests/faults/machine.c"), scratch().keep().join("machine.so"));
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-O", "-o"]).args([&library, &source]).arg("-ldl").status();
    assert!(built.unwrap().success(), "machine.c does not compile");
    library
});

pub(crate) struct Machine(NamedTempFile);

impl Machine {
    pub(crate) fn new() -> Self {
        let file = NamedTempFile::new_in(LIBRARY.parent().unwrap()).unwrap();
        file.as_file().set_len(SIZE).unwrap();
        // Postgres may run as another user.
        file.as_file().set_permissions(Permissions::from_mode(0o666)).unwrap();
        Self(file)
    }

    /// What puts a process on this machine.
    pub(crate) fn env(&self) -> [(&'static str, OsString); 2] {
        [("LD_PRELOAD", LIBRARY.clone().into()), ("MACHINE_FILE", self.0.path().into())]
    }

    pub(crate) fn set_clock_ahead(&self, seconds: i64) {
        self.set(CLOCK_OFFSET, seconds);
    }

    pub(crate) fn set_disk_full(&self, is_full: bool) {
        self.set(WRITES_REFUSED, 0);
        self.set(DISK_IS_FULL, is_full.into());
    }

    /// Since the disk was filled.
    pub(crate) fn has_refused_a_write(&self) -> bool {
        let mut count = [0; 8];
        self.0.as_file().read_exact_at(&mut count, WRITES_REFUSED).unwrap();
        count != [0; 8]
    }

    fn set(&self, field: u64, value: i64) {
        self.0.as_file().write_all_at(&value.to_ne_bytes(), field).unwrap();
    }
}
