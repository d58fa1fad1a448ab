use std::fmt;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt as _};

/// Why a request is refused at the door.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    /// A path in the request, or in the object that the message names.
    field: String,
    message: String,
    past_limit: bool,
}

impl Invalid {
    pub(super) fn new(field: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self { field: field.to_string(), message: format!("{field}: {problem}"), past_limit: false }
    }

    pub(super) fn past_limit(field: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self { past_limit: true, ..Self::new(field, problem) }
    }

    /// Puts the path below `parent`, so that paths are formatted only on failure.
    pub(super) fn within(self, parent: impl fmt::Display) -> Self {
        Self { field: format!("{parent}.{}", self.field), message: format!("{parent}.{}", self.message), ..self }
    }
}

impl From<berth_manifest::Error> for Invalid {
    fn from(error: berth_manifest::Error) -> Self {
        let message = error.to_string();
        let field = if error.field.is_empty() { "manifests".into() } else { error.field };
        Self { field, message, past_limit: error.past_limit }
    }
}

impl From<Invalid> for Status {
    fn from(invalid: Invalid) -> Self {
        let code = if invalid.past_limit { Code::ResourceExhausted } else { Code::InvalidArgument };
        let details = ErrorDetails::with_bad_request_violation(invalid.field, &invalid.message);
        Self::with_error_details(code, invalid.message, details)
    }
}

/// Blames a field for what a validator said.
pub(super) trait At<T> {
    fn at(self, field: impl fmt::Display) -> Result<T, Invalid>;
}

impl<T> At<T> for Result<T, String> {
    fn at(self, field: impl fmt::Display) -> Result<T, Invalid> {
        self.map_err(|problem| Invalid::new(field, problem))
    }
}
