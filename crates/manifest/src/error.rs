//! What is wrong with an input, and where.

use std::fmt;

use berth_memory::Exhausted;

/// Boxed, because nearly every field that is read passes through one.
pub(crate) type Result<T, E = Box<Error>> = std::result::Result<T, E>;

/// Displays as `file: object: field: problem`, without the parts that are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Error {
    pub file: String,
    /// Such as `Pod default/web`.
    pub object: String,
    /// Such as `spec.containers[0].resources.requests.cpu`.
    pub field: String,
    pub problem: String,
    /// The input may be well formed, but is past one of the [`limits`](crate::limits).
    pub past_limit: bool,
    /// Set if that limit is the [`Meter`](crate::Meter)'s.
    pub exhausted: Option<Exhausted>,
}

impl Error {
    pub(crate) fn invalid(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into(), ..Self::default() }
    }

    pub(crate) fn limit(problem: impl Into<String>) -> Self {
        Self { problem: problem.into(), past_limit: true, ..Self::default() }
    }

    pub(crate) fn in_file(self, file: &str) -> Self {
        Self { file: file.replace(char::is_control, "?"), ..self }
    }

    /// A field that is missing was probably misspelt, if an unknown one stands beside it.
    pub(crate) fn with_likely_cause(mut self, warnings: &[Self]) -> Self {
        let (parent, name) = self.field.rsplit_once('.').unwrap_or(("", &self.field));
        let nearest = format!("{name:?}");
        if let Some(stray) = warnings.iter().find(|it| it.field.starts_with(parent) && it.problem.ends_with(&nearest)) {
            self.problem = format!("{} (is {} misspelt?)", self.problem, stray.field);
        }
        self
    }

    pub(crate) fn in_object(self, object: impl fmt::Display) -> Self {
        Self { object: object.to_string(), ..self }
    }
}

impl From<Exhausted> for Error {
    fn from(exhausted: Exhausted) -> Self {
        Self { exhausted: Some(exhausted), ..Self::limit(exhausted.to_string()) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for place in [&self.file, &self.object, &self.field] {
            if !place.is_empty() {
                write!(f, "{place}: ")?;
            }
        }
        f.write_str(&self.problem)
    }
}

impl std::error::Error for Error {}

/// A user's text, made short and safe to print.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// The valid name that `given` is most like.
pub(crate) fn nearest<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.chars().take(80).collect::<String>().to_lowercase();
    valid.into_iter().min_by_key(|name| strsim::osa_distance(&given, &name.to_lowercase()))
}

/// Ends a sentence about an unknown name.
pub(crate) fn suggestion<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    nearest(given, valid).map(|name| format!("; the nearest valid name is {name:?}")).unwrap_or_default()
}
