//! From bytes to fields: encodings, JSON and YAML. Nothing here knows Kubernetes.

mod field;
mod tree;

use std::borrow::Cow;

use encoding_rs::UTF_8;
pub(crate) use field::Field;
use serde::de::{DeserializeSeed, IgnoredAny};
use serde_saphyr::ExternalMessageSource;
use serde_saphyr::granit_parser::ErrorKind;
pub(crate) use tree::Tree;
use tree::{Builder, Sink};

use crate::error::{Error, Result};
use crate::limits::{MAX_ALIASED_TEXT, MAX_ALIASED_VALUES, MAX_DEPTH, MAX_VALUES, aliased_values};

/// Gives each document to `sink`.
///
/// The items of a JSON list come as documents of their own, as soon as each is read. Text that starts as JSON and
/// turns out to be YAML is read again, so `sink` may see a document twice.
pub(crate) fn for_each_document(bytes: &[u8], sink: Sink) -> Result<()> {
    let text = decode(bytes)?;
    let mut json_error = None;
    if looks_like_json(&text) {
        match stream_json(&text, sink)? {
            Ok(()) => return Ok(()),
            Err(error) if error.is_eof() => return Err(invalid_json(&error)),
            Err(error) => json_error = Some(invalid_json(&error)),
        }
    }
    let documents = parse_yaml(&text).map_err(|error| json_error.unwrap_or(error))?;
    documents.iter().try_for_each(|tree| sink(Field::root(tree, 0)))
}

pub(crate) fn only_document(bytes: &[u8]) -> Result<Tree> {
    let text = decode(bytes)?;
    if let Ok(tree) = serde_json::from_str(&text) {
        return Ok(tree);
    }
    match <[Tree; 1]>::try_from(parse_yaml(&text)?) {
        Ok([tree]) => Ok(tree),
        Err(all) => Err(Error::invalid("", format!("expected one document, found {}", all.len())).into()),
    }
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let problem = match UTF_8.decode(bytes) {
        (_, _, true) => "the text is not valid Unicode",
        // The YAML parser would take a NUL for the end of the file.
        (text, ..) if text.contains('\0') => "the text contains a NUL byte",
        (text, ..) => return Ok(text),
    };
    Err(Error::invalid("", format!("{problem}; save it as UTF-8, or as UTF-16 with a byte order mark")).into())
}

fn looks_like_json(text: &str) -> bool {
    let text = text.trim_start();
    text.starts_with(['{', '['])
        && text.trim_start_matches(|c: char| c.is_whitespace() || "{[".contains(c)).starts_with('"')
}

/// The inner error is one of syntax, which YAML may yet make sense of.
fn stream_json(text: &str, sink: Sink) -> Result<serde_json::Result<()>> {
    let mut json = serde_json::Deserializer::from_str(text);
    let mut builder = Builder::new(Some(sink));
    // When more follows, `end` costs as much as all the text before it. So after the first document, a second parser
    // tells whether there is another.
    let mut later = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().skip(1);
    let mut is_first = true;
    loop {
        if let Err(error) = builder.document().deserialize(&mut json) {
            return builder.failure.map_or(Ok(Err(error)), Err);
        }
        builder.finish_document()?;
        if (std::mem::take(&mut is_first) && json.end().is_ok()) || later.next().is_none() {
            return Ok(json.end());
        }
    }
}

fn invalid_json(error: &serde_json::Error) -> Box<Error> {
    Error::invalid("", format!("invalid JSON: {error}")).into()
}

fn parse_yaml(text: &str) -> Result<Vec<Tree>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_events: 3 * MAX_VALUES,
            max_documents: MAX_VALUES / 10,
            max_anchors: MAX_VALUES / 10,
            max_aliases: MAX_ALIASED_VALUES,
            max_merge_keys: MAX_ALIASED_VALUES,
            max_recorded_anchor_events: MAX_ALIASED_VALUES,
            max_total_scalar_bytes: text.len() + MAX_ALIASED_TEXT,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: aliased_values(text.len()) },
        legacy_octal_numbers: true,
        // `yes` and `n` stay text, and `Field::flag` takes them where a boolean belongs.
        strict_booleans: true,
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
        // A snippet could show an environment value.
        with_snippet: false,
        emit_comments: false,
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let message: String = message.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect();
        Box::new(if is_past_limit(&error) {
            Error::limit(format!("the YAML is past a limit on size, nesting or aliases: {message}"))
        } else {
            Error::invalid("", format!("invalid YAML: {message}"))
        })
    })
}

fn is_past_limit(error: &serde_saphyr::Error) -> bool {
    use serde_saphyr::Error::{AliasReplayLimitExceeded, AliasReplayStackDepthExceeded, Budget, ExternalMessage};
    match error.original_error() {
        Budget { .. } | AliasReplayLimitExceeded { .. } | AliasReplayStackDepthExceeded { .. } => true,
        ExternalMessage { source, .. } => {
            matches!(&**source, ExternalMessageSource::Parser(scan) if *scan.kind() == ErrorKind::RecursionLimitExceeded)
        }
        _ => false,
    }
}
