//! Kubernetes' rules for names and labels. Each check returns what is wrong, as a sentence that quotes the text.

use crate::error::quoted;

pub(crate) type Rule = fn(&str) -> Result<(), String>;

/// The name of a pod, node, group or most other objects: a DNS subdomain.
pub fn validate_name(text: &str) -> Result<(), String> {
    let rule = "use lower-case letters, digits, '-' and '.', with a letter or digit at each end";
    check(text, "name", 253, is_subdomain(text), rule)
}

/// A DNS label.
pub fn validate_namespace(text: &str) -> Result<(), String> {
    let rule = "use lower-case letters, digits and '-', with a letter or digit at each end";
    check(text, "name", 63, is_dns_label(text.as_bytes()), rule)
}

pub fn validate_label_key(text: &str) -> Result<(), String> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && is_subdomain(prefix) && is_label_word(name),
        None => is_label_word(text),
    };
    let rule = "after an optional DNS prefix and '/', use at most 63 letters, digits, '-', '_' and '.', \
                with a letter or digit at each end";
    check(text, "key", 317, valid, rule)
}

pub fn validate_label_value(text: &str) -> Result<(), String> {
    let rule = "use letters, digits, '-', '_' and '.', with a letter or digit at each end";
    check(text, "label value", 63, text.is_empty() || is_label_word(text), rule)
}

/// A UID is opaque, and empty until the object exists.
pub fn validate_uid(text: &str) -> Result<(), String> {
    check(text, "UID", 128, text.bytes().all(|byte| byte.is_ascii_graphic()), "use printable ASCII without spaces")
}

/// For the few kinds whose names need only fit in a URL.
pub(crate) fn validate_path_segment(text: &str) -> Result<(), String> {
    let valid = !text.is_empty() && !text.contains(|c: char| c.is_control() || c == '/' || c == '%');
    check(text, "name", 253, valid, "leave out '/', '%' and control characters")
}

fn check(text: &str, what: &str, longest: usize, valid: bool, rule: &str) -> Result<(), String> {
    if text.len() > longest {
        Err(format!("{} is too long: a {what} has at most {longest} characters", quoted(text)))
    } else if valid {
        Ok(())
    } else if text.is_empty() {
        Err(format!("a {what} is required"))
    } else {
        Err(format!("{} is not a valid {what}: {rule}", quoted(text)))
    }
}

fn is_subdomain(text: &str) -> bool {
    text.as_bytes().split(|byte| *byte == b'.').all(is_dns_label)
}

fn is_dns_label(bytes: &[u8]) -> bool {
    has_plain_ends(bytes) && bytes.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63
        && has_plain_ends(text.as_bytes())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.'))
}

fn has_plain_ends(bytes: &[u8]) -> bool {
    [bytes.first(), bytes.last()].iter().all(|end| end.is_some_and(u8::is_ascii_alphanumeric))
}

pub(crate) fn any_text(_: &str) -> Result<(), String> {
    Ok(())
}

/// Letters and digits that stand for `hash`. Like Kubernetes', they have no vowels, and so spell no words.
pub(crate) fn name_suffix(hash: u64, length: usize) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let rests = std::iter::successors(Some(hash), |rest| Some(rest / ALPHABET.len() as u64));
    rests.take(length).map(|rest| char::from(ALPHABET[(rest % ALPHABET.len() as u64) as usize])).collect()
}
