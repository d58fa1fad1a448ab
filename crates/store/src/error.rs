//! How a call to the store fails, and whether to try again.

use std::fmt::Display;

use crate::format::FORMAT;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Worth trying again. A write that fails this way may or may not have been committed.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// As [`Self::Unavailable`], but it can still be read: its disk is full, or it is read-only.
    #[error("the database cannot be written: {0}")]
    Unwritable(String),
    /// Nothing was written.
    #[error("another replica has taken over the cluster")]
    Fenced,
    /// The database was restored, or a commit of unknown fate went through. Nothing was written.
    #[error("the stored log does not end where memory does")]
    Diverged,
    /// These request ids or fleet jobs were claimed by someone else. Nothing was written.
    #[error("already claimed: {}", .0.join(", "))]
    ClaimsLost(Vec<String>),
    #[error("cluster {0:?} does not exist")]
    ClusterNotFound(String),
    #[error("cluster {name} cannot be created: the limit is {limit} clusters; delete one, or raise --max-clusters")]
    TooManyClusters { name: String, limit: u32 },
    #[error("history up to revision {through} has been pruned")]
    Pruned { through: u64 },
    #[error(
        "the cursor has expired: the history after it was pruned, the cluster was deleted, or the database was restored"
    )]
    CursorExpired,
    #[error("the database has schema version {found}, and this berth knows only up to {known}: upgrade berth")]
    NewerSchema { found: i64, known: i64 },
    #[error("the data is stored in format {found}, and this berth reads only up to format {FORMAT}: upgrade berth")]
    NewerFormat { found: i32 },
    #[error("the search has read too much history without filling its page: narrow it by time, pod, group or node")]
    SearchTooWide,
    #[error("stored data cannot be read: {0}")]
    Corrupt(String),
    /// It never quotes the URL, which may contain a password.
    #[error("the database URL is not valid: expected postgres://USER:PASSWORD@HOST:PORT/DATABASE")]
    InvalidUrl,
    #[error("the database's connection options are not valid: {0}")]
    InvalidOption(String),
    /// Trying again will not help.
    #[error("the database refused: {0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn corrupt(problem: impl Display) -> Self {
        Self::Corrupt(problem.to_string())
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        // Connection, transaction state (read-only), rollback, resources, object state, operator and system errors.
        const TRANSIENT_CLASSES: [&str; 7] = ["08", "25", "40", "53", "55", "57", "58"];
        // What a restore in progress looks like: a schema, table or function is missing.
        const MISSING: [&str; 3] = ["3F000", "42P01", "42883"];
        const FULL_OR_READ_ONLY: [&str; 2] = ["53100", "25006"];
        match &error {
            sqlx::Error::Database(refusal) => {
                let code = refusal.code().unwrap_or_default();
                let message = refusal.message().to_owned();
                if FULL_OR_READ_ONLY.contains(&&*code) {
                    Self::Unwritable(message)
                } else if TRANSIENT_CLASSES.iter().any(|class| code.starts_with(class)) || MISSING.contains(&&*code) {
                    Self::Unavailable(message)
                } else {
                    Self::Refused(message)
                }
            }
            sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) => Self::corrupt(error),
            sqlx::Error::PoolTimedOut => Self::Unavailable("no connection could be had in time".into()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Unavailable(format!("a background step ended early: {error}"))
    }
}
