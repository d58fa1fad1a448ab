use tonic::{Code, Status};
use tonic_types::StatusExt as _;

/// Why a client could not be built, or a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address, token or certificates cannot be used.
    #[error("{0}")]
    Settings(String),
    /// No answer came before retries ran out. A write may still have happened: repeat it with the same request id.
    #[error("cannot reach Berth at {server}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// The address that was tried.
        server: String,
        /// Why the last try failed.
        cause: String,
    },
    /// The service answered with an error.
    #[error("{}", if .0.message().is_empty() { .0.code().description() } else { .0.message() })]
    Status(Status),
}

impl Error {
    pub(crate) fn from_status(server: &str, status: Status) -> Self {
        // Only a status made on this side, from a transport failure, has a source.
        let Some(source) = std::error::Error::source(&status) else { return Self::Status(status) };
        let root = std::iter::successors(Some(source), |error| error.source()).last().unwrap_or(source);
        Self::Unreachable { server: server.into(), cause: root.to_string() }
    }

    /// The gRPC code that describes it best.
    pub fn code(&self) -> Code {
        match self {
            Self::Settings(_) => Code::InvalidArgument,
            Self::Unreachable { .. } => Code::Unavailable,
            Self::Status(status) => status.code(),
        }
    }

    /// The service's answer, if there was one.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Status(status) => Some(status),
            _ => None,
        }
    }

    /// The paths of the request's fields that the service found invalid.
    pub fn invalid_fields(&self) -> Vec<String> {
        let details = self.status().and_then(Status::get_details_bad_request);
        details.into_iter().flat_map(|details| details.field_violations).map(|violation| violation.field).collect()
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.code(), Code::Unavailable | Code::Aborted)
            || self.status().is_some_and(|status| status.get_details_retry_info().is_some())
    }

    /// Whether a watch cannot go on from its cursor. List the pods again, and watch from the list's cursor.
    pub fn is_cursor_expired(&self) -> bool {
        self.code() == Code::OutOfRange
    }
}
