//! Errors as callers see them, with `google.rpc` details.

use std::fmt::Display;

use tonic::metadata::MetadataValue;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::routing::MAX_CALLS_PER_CLUSTER;

const DOMAIN: &str = "berth.dev";
/// Metadata, so that it survives forwarding.
const REROUTE: &str = "berth-reroute";

pub(crate) fn invalid(field: &str, problem: impl Display) -> Status {
    let details = ErrorDetails::with_bad_request_violation(field, problem.to_string());
    Status::with_error_details(Code::InvalidArgument, format!("{field}: {problem}"), details)
}

pub(crate) fn not_found(kind: &str, name: impl Display) -> Status {
    about_resource(Code::NotFound, kind, name, "does not exist")
}

pub(crate) fn already_exists(kind: &str, name: impl Display) -> Status {
    about_resource(Code::AlreadyExists, kind, name, "exists already")
}

fn about_resource(code: Code, kind: &str, name: impl Display, problem: &str) -> Status {
    let details = ErrorDetails::with_resource_info(kind, name.to_string(), "", problem);
    Status::with_error_details(code, format!("{kind} {name} {problem}"), details)
}

/// `reason` is a stable name for programs.
pub(crate) fn precondition(reason: &str, message: String) -> Status {
    with_reason(Code::FailedPrecondition, reason, message)
}

pub(crate) fn sync_superseded(cluster: &str) -> Status {
    precondition(
        "SYNC_SUPERSEDED",
        format!("sync_id: not of the latest snapshot of cluster {cluster}; call Sync again"),
    )
}

fn with_reason(code: Code, reason: &str, message: String) -> Status {
    Status::with_error_details(code, message, ErrorDetails::with_error_info(reason, DOMAIN, []))
}

pub(crate) fn busy(cluster: &str) -> Status {
    crate::limits::busy(format!("cluster {cluster} is busy: {MAX_CALLS_PER_CLUSTER} calls are waiting for it"))
}

pub(crate) fn shutting_down() -> Status {
    Status::unavailable("the server is shutting down")
}

pub(crate) fn bug() -> Status {
    Status::internal("the call hit a bug in Berth, and changed nothing; see the server's log")
}

/// The call certainly stored nothing, and may succeed if it is routed again.
pub(crate) fn not_done() -> Status {
    worth_rerouting(Status::unavailable("the cluster is changing hands; nothing was stored"))
}

/// Marks a failure after which the call is to be routed and run again.
pub(crate) fn worth_rerouting(mut status: Status) -> Status {
    status.metadata_mut().insert(REROUTE, MetadataValue::from_static("true"));
    status
}

pub(crate) fn is_worth_rerouting(status: &Status) -> bool {
    status.metadata().contains_key(REROUTE)
}

pub(crate) fn from_engine(error: berth_engine::Error) -> Status {
    use berth_engine::Error;
    match &error {
        Error::Invalid { field, problem, .. } => {
            let details = ErrorDetails::with_bad_request_violation(*field, problem);
            Status::with_error_details(Code::InvalidArgument, error.to_string(), details)
        }
        Error::NotFound(object) => not_found(object.kind.name(), &object.key),
        Error::QueueFull { .. } => with_reason(Code::ResourceExhausted, "QUEUE_FULL", error.to_string()),
    }
}

pub(crate) fn from_store(error: berth_store::Error) -> Status {
    use berth_store::Error;
    let message = error.to_string();
    match error {
        Error::ClusterNotFound(name) => not_found("cluster", name),
        Error::CursorExpired => with_reason(Code::OutOfRange, "CURSOR_EXPIRED", message),
        Error::SearchTooWide => precondition("SEARCH_TOO_WIDE", message),
        Error::Pruned { .. } => with_reason(Code::OutOfRange, "HISTORY_PRUNED", message),
        Error::Fenced | Error::Diverged | Error::ClaimsLost(_) | Error::Unavailable(_) => Status::unavailable(message),
        _ => Status::internal(message),
    }
}
