//! Why a simulation could not be run.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{file}: {problem}")]
    File { file: String, problem: String },
    #[error("{file}: line {line}: {problem}")]
    Row { file: String, line: usize, problem: String },
    #[error("{file}: line {line}: column {}: {problem}", quoted(column))]
    Cell { file: String, line: usize, column: String, problem: String },
    #[error(transparent)]
    Text(#[from] berth_manifest::Error),
    #[error(transparent)]
    Engine(#[from] berth_engine::Error),
    #[error("job {} was evicted {evictions} times by second {time}, so the run may never end", quoted(job))]
    Endless { job: String, evictions: u32, time: i64 },
}

/// A user's text, made short and safe to print.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// Ends a sentence about an unknown name.
pub(crate) fn suggestion<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let given = given.chars().take(80).collect::<String>().to_lowercase();
    // "gpus" is nearer to "cpu" than to all of "nvidia.com/gpu".
    let distance = |name: &str| {
        let last_part = name.rsplit('/').next().unwrap_or(name);
        strsim::osa_distance(&given, name).min(strsim::osa_distance(&given, last_part))
    };
    let nearest = valid.into_iter().min_by_key(|name| distance(name));
    nearest.map(|name| format!("; the nearest valid name is {name:?}")).unwrap_or_default()
}
