use std::fmt;

use berth_memory::Exhausted;

/// Why a request is refused before anything is done for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    /// A path in the request, or in the object that the message names.
    field: String,
    message: String,
    /// What the field violation says, if not the whole message.
    description: Option<String>,
    past_limit: bool,
    exhausted: Option<Exhausted>,
}

impl Invalid {
    pub fn new(field: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self { field: field.to_string(), message: format!("{field}: {problem}"), ..Self::default() }
    }

    /// A bad field of the request itself. Its description is the problem alone.
    pub fn argument(field: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self { description: Some(problem.to_string()), ..Self::new(field, problem) }
    }

    pub fn field(&self) -> &str {
        &self.field
    }

    pub fn description(&self) -> &str {
        self.description.as_ref().unwrap_or(&self.message)
    }

    /// Whether the request is too large, as opposed to malformed.
    pub fn is_past_limit(&self) -> bool {
        self.past_limit
    }

    /// Set if the request is refused only for the memory that it needs.
    pub fn exhausted(&self) -> Option<Exhausted> {
        self.exhausted
    }

    pub(crate) fn past_limit(field: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self { past_limit: true, ..Self::new(field, problem) }
    }

    /// Has the message name the object too.
    pub(crate) fn about(self, object: impl fmt::Display) -> Self {
        Self { message: format!("{object}: {}", self.message), ..self }
    }

    /// Puts the path below `parent`, so that paths are formatted only on failure.
    pub(crate) fn within(self, parent: impl fmt::Display) -> Self {
        Self { field: format!("{parent}.{}", self.field), message: format!("{parent}.{}", self.message), ..self }
    }
}

impl From<berth_manifest::Error> for Invalid {
    fn from(error: berth_manifest::Error) -> Self {
        let message = error.to_string();
        let field = if error.field.is_empty() { "manifests".into() } else { error.field };
        Self { field, message, description: None, past_limit: error.past_limit, exhausted: error.exhausted }
    }
}

impl From<Exhausted> for Invalid {
    fn from(exhausted: Exhausted) -> Self {
        berth_manifest::Error::from(exhausted).into()
    }
}

/// Blames a field for what a validator said.
pub(crate) trait At<T> {
    fn at(self, field: impl fmt::Display) -> Result<T, Invalid>;
}

impl<T> At<T> for Result<T, String> {
    fn at(self, field: impl fmt::Display) -> Result<T, Invalid> {
        self.map_err(|problem| Invalid::new(field, problem))
    }
}
