use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum EmbeddedError {
    #[error(
        "{wanted} is not installed. Install it (Debian, Ubuntu: `apt-get install postgresql`; Fedora: `dnf install \
         postgresql-server`; macOS: `brew install postgresql@17`), name the directory of its binaries in \
         BERTH_POSTGRES_BIN, or pass --database-url"
    )]
    NotInstalled { wanted: String },
    #[error("BERTH_POSTGRES_BIN names {}, which does not hold initdb and postgres of {wanted}", .dir.display())]
    BadOverride { dir: PathBuf, wanted: String },
    #[error("{} is in use by another berth; stop that one, or pass another --data-dir", .0.display())]
    InUse(PathBuf),
    #[error("Postgres does not run as root, and there is no user `postgres` or `nobody` to run it as")]
    NoAccount,
    #[error(
        "Postgres does not run as root, and user {user} cannot reach {}. Pass a --data-dir whose parents it may \
         enter, such as /var/lib/berth", .dir.display()
    )]
    Unreachable { dir: PathBuf, user: String },
    #[error("{program} failed: {output}")]
    Failed { program: &'static str, output: String },
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

pub(crate) type Result<T> = std::result::Result<T, EmbeddedError>;

pub(crate) fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> EmbeddedError {
    move |cause| EmbeddedError::Io { action, path: path.into(), cause }
}
