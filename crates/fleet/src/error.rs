use std::fmt::Display;

use berth_runtime::CallError;
use berth_wire::Invalid;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Nothing was stored, unless it is [`Self::Runtime`], whose `fate` says.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Runtime(#[from] berth_runtime::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("clusters: no cluster has these names and labels; `berth get clusters` lists those there are")]
    NoClusterMatches,
    /// A cluster that the request may not go to has some of its jobs.
    #[error("{0}")]
    JobIsElsewhere(String),
    /// It would replace a queued request, and may not.
    #[error("{0}")]
    JobIsQueued(String),
    #[error("{0}")]
    JobNotFound(String),
    /// Several clusters have a job of this name.
    #[error("{0}")]
    JobIsAmbiguous(String),
    #[error("the fleet queue is full: at most {limit} requests may wait")]
    QueueFull { limit: usize },
    #[error("other calls kept getting in the way of {0}; nothing was stored")]
    Contended(String),
    #[error("request_id: it was used on clusters that {caller} cannot see")]
    RequestIdHidden { caller: String },
    #[error("a job of this name went to a cluster to which {caller} has no access, and that cluster does not answer")]
    HiddenClusterSilent { caller: String },
    #[error("the cluster did not answer in time")]
    ProbeTimedOut,
}

impl Error {
    pub(crate) fn invalid(field: impl Display, problem: impl Display) -> Self {
        Invalid::argument(field, problem).into()
    }

    /// Whether one cluster objects to what another may take, as when it lacks the job's queue.
    pub(crate) fn is_objection(&self) -> bool {
        self.as_runtime().is_some_and(|error| error.is_invalid() || error.is_denied_by_owner())
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        matches!(self, Self::ProbeTimedOut) || self.as_runtime().is_some_and(berth_runtime::Error::is_unavailable)
    }
}

impl From<berth_store::Error> for Error {
    fn from(error: berth_store::Error) -> Self {
        Self::Runtime(error.into())
    }
}

impl From<berth_engine::Error> for Error {
    fn from(error: berth_engine::Error) -> Self {
        Self::Runtime(error.into())
    }
}

impl CallError for Error {
    fn as_runtime(&self) -> Option<&berth_runtime::Error> {
        match self {
            Self::Runtime(error) => Some(error),
            _ => None,
        }
    }
}
