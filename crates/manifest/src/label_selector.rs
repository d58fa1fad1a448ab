//! kubectl's syntax for label selectors.

use berth_engine::{Name, Operator, Requirement, Selector};

use crate::error::quoted;
use crate::limits::MAX_TEXT;
use crate::names::{validate_label_key, validate_label_value};

/// Reads a selector such as `region=eu, tier in (gold, silver), !spot`. The empty one matches everything.
pub fn parse_selector(text: &str) -> Result<Selector, String> {
    if text.len() > MAX_TEXT {
        return Err(format!("a selector has at most {MAX_TEXT} characters"));
    }
    if text.trim().is_empty() {
        return Ok(Selector::default());
    }
    let mut in_parentheses = false;
    let clauses = text.split(|c| {
        in_parentheses = c == '(' || (in_parentheses && c != ')');
        c == ',' && !in_parentheses
    });
    let requirements: Result<_, _> = clauses.map(|clause| requirement(clause.trim())).collect();
    requirements.map(Selector).map_err(|problem| format!("{} is not a label selector: {problem}", quoted(text)))
}

fn requirement(clause: &str) -> Result<Requirement, String> {
    let (key, operator) = match clause.strip_prefix('!') {
        Some(key) => (key.trim_start(), Operator::DoesNotExist),
        None => {
            let end = clause.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(clause.len());
            (&clause[..end], operator(clause[end..].trim_start())?)
        }
    };
    validate_label_key(key)?;
    Ok(Requirement { key: key.into(), operator })
}

fn operator(text: &str) -> Result<Operator, String> {
    let number = |text: &str| text.trim().parse().map_err(|_| format!("{} is not an integer", quoted(text)));
    if text.is_empty() {
        Ok(Operator::Exists)
    } else if let Some(rest) = text.strip_prefix("==").or_else(|| text.strip_prefix('=')) {
        Ok(Operator::In(vec![value(rest)?]))
    } else if let Some(rest) = text.strip_prefix("!=") {
        Ok(Operator::NotIn(vec![value(rest)?]))
    } else if let Some(rest) = text.strip_prefix("in") {
        set(rest).map(Operator::In)
    } else if let Some(rest) = text.strip_prefix("notin") {
        set(rest).map(Operator::NotIn)
    } else if let Some(rest) = text.strip_prefix('>') {
        number(rest).map(Operator::Gt)
    } else if let Some(rest) = text.strip_prefix('<') {
        number(rest).map(Operator::Lt)
    } else {
        Err(format!("expected =, !=, in, notin, < or > before {}", quoted(text)))
    }
}

fn set(text: &str) -> Result<Vec<Name>, String> {
    let inner = text.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    inner.ok_or("the values of in and notin go in parentheses")?.split(',').map(value).collect()
}

fn value(text: &str) -> Result<Name, String> {
    validate_label_value(text.trim()).map(|()| text.trim().into())
}
