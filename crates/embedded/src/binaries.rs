//! Finds an installed Postgres.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{EmbeddedError, Result};

const OLDEST: u32 = 15;
/// The newest version whose usual directories are searched. `PATH` and the override may give a later one.
const NEWEST: u32 = 20;

/// The directory of `initdb`, `postgres` and, usually, `psql` and `pg_dump`.
pub fn postgres_bin_dir() -> Result<PathBuf> {
    find(None)
}

/// A database opens only with the major version that made it.
pub(crate) fn find(version: Option<u32>) -> Result<PathBuf> {
    let wanted = version.map_or_else(|| format!("Postgres {OLDEST} or later"), |major| format!("Postgres {major}"));
    let suits =
        |dir: &PathBuf| major_version(dir).is_some_and(|major| version.map_or(major >= OLDEST, |it| it == major));
    match std::env::var_os("BERTH_POSTGRES_BIN").filter(|dir| !dir.is_empty()).map(PathBuf::from) {
        Some(dir) => dir.canonicalize().ok().filter(suits).ok_or(EmbeddedError::BadOverride { dir, wanted }),
        None => places().filter_map(real_bin_dir).find(suits).ok_or(EmbeddedError::NotInstalled { wanted }),
    }
}

fn places() -> impl Iterator<Item = PathBuf> {
    let path: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let packaged = (OLDEST..=NEWEST).rev().flat_map(|major| {
        [
            format!("/usr/lib/postgresql/{major}/bin"),
            format!("/usr/pgsql-{major}/bin"),
            format!("/opt/homebrew/opt/postgresql@{major}/bin"),
            format!("/usr/local/opt/postgresql@{major}/bin"),
            format!("/home/linuxbrew/.linuxbrew/opt/postgresql@{major}/bin"),
        ]
    });
    let conda = ["CONDA_PREFIX", "MAMBA_ROOT_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let conda = conda.chain(["/opt/conda".into()]).map(|prefix| prefix.join("bin"));
    path.into_iter().chain(packaged.map(PathBuf::from)).chain(conda)
}

/// Follows a link to `initdb` to where its siblings are.
fn real_bin_dir(dir: PathBuf) -> Option<PathBuf> {
    Some(dir.join("initdb").canonicalize().ok()?.parent()?.to_owned())
}

fn major_version(dir: &Path) -> Option<u32> {
    let output = dir.join("initdb").is_file().then(|| Command::new(dir.join("postgres")).arg("--version").output())?;
    // For example "postgres (PostgreSQL) 15.14 (Debian 15.14-0+deb12u1)".
    let text = String::from_utf8(output.ok()?.stdout).ok()?;
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}
