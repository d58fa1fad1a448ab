//! Reads one cell. An error is a sentence that quotes it.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use berth_engine::{Labels, Name};
use berth_manifest::{validate_label_key, validate_label_value};

use crate::Seconds;
use crate::error::quoted;

type Result<T> = std::result::Result<T, String>;

/// Ten years.
const LONGEST: Seconds = 3650 * 86_400;
const LONGEST_NAME: usize = 253;

pub(super) fn name(text: &str) -> Result<Name> {
    if text.chars().count() > LONGEST_NAME || text.contains(char::is_control) {
        return Err(format!("{} is not a name: use one line of at most {LONGEST_NAME} characters", quoted(text)));
    }
    Ok(text.into())
}

/// Turns a decimal comma into a point. Refuses `1,000`, and `1.000` in a file whose separator suggests a decimal comma.
pub(super) fn with_decimal_point(text: &str, separator: u8) -> Result<Cow<'_, str>> {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let marks: &[char] = if separator == b',' { &[','] } else { &[',', '.'] };
    match text.split_once(marks).filter(|(whole, rest)| is_digits(whole.trim_start_matches('-')) && is_digits(rest)) {
        Some((whole, rest)) if rest.len() == 3 && whole.trim_start_matches('-').len() <= 3 && whole != "0" => {
            Err(format!("{} could be {whole}{rest} or have three decimals; write it another way", quoted(text)))
        }
        Some((whole, rest)) => Ok(format!("{whole}.{rest}").into()),
        None => Ok(text.into()),
    }
}

pub(super) fn whole_number(text: &str, range: RangeInclusive<i64>) -> Result<i64> {
    let number = text.parse::<f64>().ok().filter(|number| number.fract() == 0.0);
    let number = number.ok_or_else(|| format!("{} is not a whole number", quoted(text)))? as i64;
    if !range.contains(&number) {
        return Err(format!("{} is not between {} and {}", quoted(text), range.start(), range.end()));
    }
    Ok(number)
}

/// A number of seconds, or a duration with units.
pub(super) fn seconds(text: &str, least: Seconds) -> Result<Seconds> {
    let number = text.parse().ok().or_else(|| Some(berth_duration::parse(text, ..)?.as_secs_f64()));
    match number.filter(|number| number.fract() == 0.0).map(|number| number as Seconds) {
        None => Err(format!("{} is not a whole number of seconds, or a duration such as 1h30m", quoted(text))),
        Some(0) if least > 0 => Err("0 is too short; leave the cell empty for none".into()),
        Some(..0) => Err(format!("{} is negative", quoted(text))),
        Some(seconds @ ..=LONGEST) => Ok(seconds),
        Some(_) => Err(format!("{} is more than ten years; times count from the start of the run", quoted(text))),
    }
}

pub(super) fn boolean(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" | "1.0" => Ok(true),
        "false" | "no" | "0" | "0.0" => Ok(false),
        _ => Err(format!("{} is neither true nor false", quoted(text))),
    }
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';', ' ']).filter(|item| !item.is_empty())
}

pub(super) fn keys(text: &str) -> Result<Vec<Name>> {
    items(text).map(|key| validate_label_key(key).map(|()| key.into())).collect()
}

pub(super) fn labels(text: &str) -> Result<Labels> {
    let mut labels = Labels::new();
    for pair in items(text) {
        let (key, value) = pair.split_once('=').ok_or_else(|| format!("{} is not KEY=VALUE", quoted(pair)))?;
        validate_label_key(key)?;
        validate_label_value(value)?;
        if labels.contains(key) {
            return Err(format!("{} is given twice", quoted(key)));
        }
        labels.insert(key, value.into());
    }
    Ok(labels)
}
