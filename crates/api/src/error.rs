//! Errors as clients see them: every layer's typed errors become a gRPC status here, with `google.rpc` details.

use std::fmt::Display;
use std::time::Duration;

use berth_memory::Exhausted;
use berth_runtime::{CallError, Closed, Fate, RemoteError};
use berth_wire::Invalid;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "berth.dev";

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{}", status.message())]
pub struct Error {
    status: Status,
    /// Kept for the router, which decides from it whether to try the call again.
    runtime: Option<Box<berth_runtime::Error>>,
}

/// An error's class, for the web page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    Precondition,
    Unauthenticated,
    Forbidden,
    NotFound,
    /// The history that was asked for is no longer kept.
    Gone,
    Unavailable,
    Internal,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self.status.code() {
            Code::InvalidArgument => ErrorKind::Invalid,
            Code::FailedPrecondition => ErrorKind::Precondition,
            Code::Unauthenticated => ErrorKind::Unauthenticated,
            Code::PermissionDenied => ErrorKind::Forbidden,
            Code::NotFound => ErrorKind::NotFound,
            Code::OutOfRange => ErrorKind::Gone,
            Code::Unavailable | Code::ResourceExhausted | Code::DeadlineExceeded => ErrorKind::Unavailable,
            _ => ErrorKind::Internal,
        }
    }

    /// Whether the same call may be taken later.
    pub(crate) fn is_busy(&self) -> bool {
        self.status.get_details_retry_info().is_some()
    }

    pub(crate) fn invalid(field: impl Display, problem: impl Display) -> Self {
        Invalid::argument(field, problem).into()
    }

    pub(crate) fn not_found(kind: &str, name: impl Display) -> Self {
        not_found(kind, name).into()
    }

    pub(crate) fn already_exists(kind: &str, name: impl Display) -> Self {
        about_resource(Code::AlreadyExists, kind, name, "exists already").into()
    }

    /// `reason` is a stable name for programs.
    pub(crate) fn precondition(reason: &str, message: String) -> Self {
        precondition(reason, message).into()
    }

    pub(crate) fn history_pruned(message: String) -> Self {
        history_pruned(message).into()
    }

    pub(crate) fn shutting_down() -> Self {
        berth_runtime::Error::ShuttingDown.into()
    }
}

impl CallError for Error {
    fn as_runtime(&self) -> Option<&berth_runtime::Error> {
        self.runtime.as_deref()
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        error.status
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self { status, runtime: None }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        from_invalid(&invalid).into()
    }
}

impl From<berth_runtime::Error> for Error {
    fn from(error: berth_runtime::Error) -> Self {
        let mut status = from_runtime(&error);
        if error.missed_owner() && error.fate() == Fate::NotStored {
            status.metadata_mut().insert(berth_runtime::peer::REROUTE, MetadataValue::from_static("true"));
        }
        Self { status, runtime: Some(Box::new(error)) }
    }
}

impl From<Exhausted> for Error {
    fn from(error: Exhausted) -> Self {
        exhausted(error).into()
    }
}

impl From<berth_store::Error> for Error {
    fn from(error: berth_store::Error) -> Self {
        berth_runtime::Error::from(error).into()
    }
}

impl From<berth_fleet::Error> for Error {
    fn from(error: berth_fleet::Error) -> Self {
        use berth_fleet::Error::*;
        let message = error.to_string();
        match error {
            Runtime(error) => error.into(),
            Invalid(invalid) => invalid.into(),
            NoClusterMatches => Self::precondition("NO_CLUSTER_MATCHES", message),
            JobIsElsewhere(_) => Self::precondition("JOB_IS_ELSEWHERE", message),
            JobIsQueued(_) => Self::precondition("JOB_IS_QUEUED", message),
            JobIsAmbiguous(_) => Self::precondition("JOB_IS_AMBIGUOUS", message),
            JobNotFound(_) => Status::not_found(message).into(),
            QueueFull { .. } => Status::resource_exhausted(message).into(),
            Contended(_) => Status::aborted(message).into(),
            RequestIdHidden { .. } => Status::permission_denied(message).into(),
            HiddenClusterSilent { .. } | ProbeTimedOut => Status::unavailable(message).into(),
        }
    }
}

fn from_invalid(invalid: &Invalid) -> Status {
    if let Some(error) = invalid.exhausted() {
        return exhausted(error);
    }
    let code = if invalid.is_past_limit() { Code::ResourceExhausted } else { Code::InvalidArgument };
    let details = ErrorDetails::with_bad_request_violation(invalid.field(), invalid.description());
    Status::with_error_details(code, invalid.to_string(), details)
}

fn from_runtime(error: &berth_runtime::Error) -> Status {
    use berth_runtime::Error;
    let message = error.to_string();
    match error {
        Error::Forbidden { .. } | Error::NeedsEveryCluster { .. } | Error::OutsideQueues(_) => {
            Status::permission_denied(message)
        }
        Error::ClusterNotFound(name) => not_found("cluster", name),
        Error::ProfileNotFound(version) => not_found("profile version", version),
        Error::ProfileUnreadable(_) => precondition("PROFILE_UNREADABLE", message),
        Error::UpgradeUnfinished { .. } => precondition("UPGRADE_UNFINISHED", message),
        Error::Closed { cause: Closed::Cordoned, .. } => precondition("CLUSTER_CORDONED", message),
        Error::Closed { cause: Closed::Stale, .. } => precondition("CLUSTER_STALE", message),
        Error::SyncSuperseded { .. } => precondition("SYNC_SUPERSEDED", message),
        Error::RequestIdReused { .. } => from_invalid(&Invalid::argument("request_id", message)),
        Error::ReplyDamaged { .. } => Status::data_loss(message),
        Error::Busy { .. } => busy(message),
        Error::Memory(error) => exhausted(*error),
        Error::ClaimLost => Status::aborted(message),
        Error::NoThread(_) => Status::resource_exhausted(message),
        Error::UnknownCall(_) => Status::unimplemented(message),
        Error::Panicked | Error::BadPayload(_) => Status::internal(message),
        Error::ShuttingDown
        | Error::ReadOnly(_)
        | Error::OwnerChanging
        | Error::OwnerUnreachable { .. }
        | Error::BadOwnerAddress { .. }
        | Error::OwnerSilent
        | Error::OwnerDisconnected
        | Error::DatabaseDisconnected => Status::unavailable(message),
        Error::Engine(error) => from_engine(error),
        Error::Store(error) => from_store(error),
        Error::Remote(RemoteError { code, details, .. }) => {
            Status::with_details((*code).into(), message, details.clone())
        }
    }
}

fn from_engine(error: &berth_engine::Error) -> Status {
    use berth_engine::Error;
    match error {
        Error::Invalid { field, problem, .. } => {
            let details = ErrorDetails::with_bad_request_violation(*field, problem);
            Status::with_error_details(Code::InvalidArgument, error.to_string(), details)
        }
        Error::NotFound(object) => not_found(object.kind.name(), &object.key),
        Error::InUse { .. } => precondition("IN_USE", error.to_string()),
        Error::WrongState { .. } => precondition("WRONG_STATE", error.to_string()),
        Error::QueueFull { .. } => with_reason(Code::ResourceExhausted, "QUEUE_FULL", error.to_string()),
    }
}

fn from_store(error: &berth_store::Error) -> Status {
    use berth_store::Error;
    let message = error.to_string();
    match error {
        Error::CursorExpired => with_reason(Code::OutOfRange, "CURSOR_EXPIRED", message),
        Error::NewerFormat { .. } => precondition("NEWER_FORMAT", message),
        Error::SearchTooWide => precondition("SEARCH_TOO_WIDE", message),
        Error::TooManyClusters { .. } => with_reason(Code::ResourceExhausted, "TOO_MANY_CLUSTERS", message),
        Error::Pruned { .. } => history_pruned(message),
        Error::Fenced | Error::Diverged | Error::ClaimsLost(_) | Error::Unavailable(_) | Error::Unwritable(_) => {
            Status::unavailable(message)
        }
        _ => Status::internal(message),
    }
}

/// A refusal that the same call may not meet later. Clients know it by its `RetryInfo`.
pub(crate) fn busy(message: impl Into<String>) -> Status {
    let details = ErrorDetails::with_retry_info(Some(Duration::from_millis(100)));
    Status::with_error_details(Code::ResourceExhausted, message, details)
}

pub(crate) fn exhausted(error: Exhausted) -> Status {
    match error {
        _ if error.may_pass() => busy(error.to_string()),
        _ => with_reason(Code::ResourceExhausted, "REQUEST_TOO_LARGE", error.to_string()),
    }
}

fn not_found(kind: &str, name: impl Display) -> Status {
    about_resource(Code::NotFound, kind, name, "does not exist")
}

fn about_resource(code: Code, kind: &str, name: impl Display, problem: &str) -> Status {
    let details = ErrorDetails::with_resource_info(kind, name.to_string(), "", problem);
    Status::with_error_details(code, format!("{kind} {name} {problem}"), details)
}

fn history_pruned(message: String) -> Status {
    with_reason(Code::OutOfRange, "HISTORY_PRUNED", message)
}

fn precondition(reason: &str, message: String) -> Status {
    with_reason(Code::FailedPrecondition, reason, message)
}

fn with_reason(code: Code, reason: &str, message: String) -> Status {
    Status::with_error_details(code, message, ErrorDetails::with_error_info(reason, DOMAIN, []))
}
