//! How a call fails, and whether its change may have been stored all the same.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Clients see these messages. They say "holder" for the owner, as the API's `Cluster.holder` does.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{caller} has no access to cluster {cluster:.253}")]
    Forbidden { caller: String, cluster: String },
    #[error("this concerns every cluster, and {caller} has only some")]
    NeedsEveryCluster { caller: String },
    #[error("{0}")]
    OutsideQueues(String),
    #[error("cluster {0} does not exist")]
    ClusterNotFound(String),
    #[error("profile version {0} does not exist")]
    ProfileNotFound(u64),
    #[error("{0}")]
    ProfileUnreadable(String),
    #[error(transparent)]
    Engine(#[from] berth_engine::Error),
    #[error("cluster {cluster} {cause}, so it takes no new work")]
    Closed { cluster: String, cause: Closed },
    #[error("sync_id: not of the latest snapshot of cluster {cluster}; call Sync again")]
    SyncSuperseded { cluster: String },
    #[error("{id:?} was already used for a different request")]
    RequestIdReused { id: String },
    #[error("the stored reply to {id:?} is damaged")]
    ReplyDamaged { id: String },
    #[error("cluster {cluster} is busy: {limit} calls are waiting for it")]
    Busy { cluster: String, limit: usize },
    #[error("the cluster takes no changes for now, because {0}; nothing was stored")]
    ReadOnly(Box<Error>),
    #[error(transparent)]
    Memory(#[from] berth_memory::Exhausted),
    #[error("another call took the job first; nothing was stored")]
    ClaimLost,
    #[error("the server is shutting down")]
    ShuttingDown,
    #[error("the call hit a bug in Berth, and changed nothing; see the server's log")]
    Panicked,
    #[error("could not start the cluster's thread: {0}")]
    NoThread(String),
    #[error("the cluster is changing hands; nothing was stored")]
    OwnerChanging,
    #[error("the cluster's holder cannot be reached at {address}: {problem}")]
    OwnerUnreachable { address: String, problem: String },
    #[error("the cluster's holder advertises the unusable address {address}: {problem}")]
    BadOwnerAddress { address: String, problem: String },
    #[error("the cluster's holder runs a version that does not know {0}")]
    UnknownCall(String),
    #[error("{what} cannot be used yet: the replica at {older} runs an older version; finish the upgrade first")]
    UpgradeUnfinished { what: String, older: String },

    #[error("the cluster's holder stopped answering; the call may have committed")]
    OwnerSilent,
    #[error("the connection to the cluster's holder broke; the call may have committed")]
    OwnerDisconnected,
    #[error("the database cannot be reached")]
    DatabaseDisconnected,
    /// A call or its reply could not be encoded or decoded between replicas.
    #[error("{0}")]
    BadPayload(String),

    #[error(transparent)]
    Store(Arc<berth_store::Error>),
    #[error("{}", .0.message)]
    Remote(RemoteError),
}

/// What became of the change that a failed call asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    NotStored,
    /// It may have been committed. Only a call with a request id, or one that is idempotent, can safely be repeated.
    Unknown,
}

/// Why a cluster takes no new work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Closed {
    #[error("is cordoned")]
    Cordoned,
    #[error("has missed its heartbeat")]
    Stale,
}

/// The error that a forwarded call met on its cluster's owner. The client gets it unchanged.
#[derive(Clone, Debug)]
pub struct RemoteError {
    pub kind: RemoteKind,
    pub code: i32,
    pub message: String,
    pub details: Bytes,
}

/// As much of a [`RemoteError`]'s cause as this replica acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteKind {
    OwnerChanging,
    ClaimLost,
    Invalid,
    Forbidden,
    Unavailable,
    TimedOut,
    Internal,
    /// Any other refusal.
    Refused,
}

impl Error {
    pub fn outside_queues(caller: &str, queues: &BTreeSet<String>, problem: &str) -> Self {
        let noun = if queues.len() == 1 { "queue" } else { "queues" };
        let queues = Vec::from_iter(queues.iter().map(String::as_str)).join(", ");
        Self::OutsideQueues(format!("{caller} is limited to the {noun} {queues}, and {problem}"))
    }

    pub fn fate(&self) -> Fate {
        use berth_store::Error::{Unavailable, Unwritable};
        match self {
            Self::Forbidden { .. }
            | Self::NeedsEveryCluster { .. }
            | Self::OutsideQueues(_)
            | Self::ClusterNotFound(_)
            | Self::ProfileNotFound(_)
            | Self::ProfileUnreadable(_)
            | Self::Engine(_)
            | Self::Closed { .. }
            | Self::SyncSuperseded { .. }
            | Self::RequestIdReused { .. }
            | Self::ReplyDamaged { .. }
            | Self::Busy { .. }
            | Self::ReadOnly(_)
            | Self::Memory(_)
            | Self::ClaimLost
            | Self::ShuttingDown
            | Self::Panicked
            | Self::NoThread(_)
            | Self::OwnerChanging
            | Self::OwnerUnreachable { .. }
            | Self::BadOwnerAddress { .. }
            | Self::UpgradeUnfinished { .. }
            | Self::UnknownCall(_) => Fate::NotStored,
            Self::OwnerSilent | Self::OwnerDisconnected | Self::DatabaseDisconnected | Self::BadPayload(_) => {
                Fate::Unknown
            }
            Self::Store(error) if matches!(**error, Unavailable(_) | Unwritable(_)) => Fate::Unknown,
            Self::Store(_) => Fate::NotStored,
            Self::Remote(remote) => match remote.kind {
                RemoteKind::OwnerChanging
                | RemoteKind::ClaimLost
                | RemoteKind::Invalid
                | RemoteKind::Forbidden
                | RemoteKind::Refused => Fate::NotStored,
                RemoteKind::Unavailable | RemoteKind::TimedOut | RemoteKind::Internal => Fate::Unknown,
            },
        }
    }

    /// Whether the call missed its cluster's owner, so that routing it again may succeed.
    pub fn missed_owner(&self) -> bool {
        matches!(
            self,
            Self::OwnerChanging | Self::OwnerUnreachable { .. } | Self::OwnerSilent | Self::OwnerDisconnected
        ) || self.is_remote(RemoteKind::OwnerChanging)
    }

    /// Whether the cluster could not be reached, as opposed to refusing the call.
    pub fn is_unavailable(&self) -> bool {
        use berth_store::Error::{ClaimsLost, Diverged, Fenced, Unavailable, Unwritable};
        match self {
            Self::ShuttingDown | Self::ReadOnly(_) | Self::BadOwnerAddress { .. } | Self::DatabaseDisconnected => true,
            Self::Store(error) => matches!(**error, Fenced | Diverged | ClaimsLost(_) | Unavailable(_) | Unwritable(_)),
            _ => self.missed_owner() || self.is_remote(RemoteKind::Unavailable),
        }
    }

    /// Whether the cluster's owner found that the caller may not do this there.
    pub fn is_denied_by_owner(&self) -> bool {
        matches!(self, Self::OutsideQueues(_)) || self.is_remote(RemoteKind::Forbidden)
    }

    /// Whether the call itself is at fault.
    pub fn is_invalid(&self) -> bool {
        matches!(self, Self::Engine(berth_engine::Error::Invalid { .. }) | Self::RequestIdReused { .. })
            || self.is_remote(RemoteKind::Invalid)
    }

    /// Whether Berth or its stored data is at fault.
    pub fn is_internal(&self) -> bool {
        use berth_store::Error::{CursorExpired, NewerFormat, Pruned, SearchTooWide, TooManyClusters};
        match self {
            Self::Panicked | Self::BadPayload(_) => true,
            Self::Store(error) => {
                !self.is_unavailable()
                    && !matches!(
                        **error,
                        CursorExpired | NewerFormat { .. } | Pruned { .. } | SearchTooWide | TooManyClusters { .. }
                    )
            }
            _ => self.is_remote(RemoteKind::Internal),
        }
    }

    /// Whether the database answers, but refuses to write.
    pub(crate) fn is_unwritable(&self) -> bool {
        matches!(self, Self::Store(error) if matches!(**error, berth_store::Error::Unwritable(_)))
    }

    pub fn is_lost_claim(&self) -> bool {
        matches!(self, Self::ClaimLost) || self.is_remote(RemoteKind::ClaimLost)
    }

    fn is_remote(&self, kind: RemoteKind) -> bool {
        matches!(self, Self::Remote(remote) if remote.kind == kind)
    }
}

impl From<berth_store::Error> for Error {
    fn from(error: berth_store::Error) -> Self {
        match error {
            berth_store::Error::ClusterNotFound(name) => Self::ClusterNotFound(name),
            error => Self::Store(Arc::new(error)),
        }
    }
}
