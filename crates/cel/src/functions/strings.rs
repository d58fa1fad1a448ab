//! CEL's string functions, version 2 of its strings extension, and Kubernetes' regex library.

use cel::ExecutionError;
use cel::common::types::{CelList, CelString};
use cel::common::value::Val;

use super::{Call, Outcome, Overload, boolean, int};
use crate::cost::{BYTES_PER_STEP, bytes};
use crate::pattern::{self, Pattern};
use crate::types::Kind::{self, Bool, Double, Int, List, Map, String};
use crate::types::Type;
use crate::values::elements;

pub(super) const OVERLOADS: &[Overload] = &[
    Overload::new(".contains", &[String, String], Bool),
    Overload::new(".startsWith", &[String, String], Bool),
    Overload::new(".endsWith", &[String, String], Bool),
    Overload::new(".charAt", &[String, Int], String),
    Overload::new(".indexOf", &[String, String], Int).costs(search_steps),
    Overload::new(".indexOf", &[String, String, Int], Int).costs(search_steps).except(past_the_end),
    Overload::new(".lastIndexOf", &[String, String], Int).costs(search_steps),
    Overload::new(".lastIndexOf", &[String, String, Int], Int).costs(search_steps).except(past_the_end),
    Overload::new(".lowerAscii", &[String], String),
    Overload::new(".upperAscii", &[String], String),
    Overload::new(".trim", &[String], String),
    Overload::new(".substring", &[String, Int], String),
    Overload::new(".substring", &[String, Int, Int], String),
    Overload::new(".replace", &[String, String, String], String).costs(replace_steps),
    Overload::new(".replace", &[String, String, String, Int], String).costs(replace_steps),
    Overload::generic(".split", &[String, String], strings).costs(most_matches),
    Overload::generic(".split", &[String, String, Int], strings).costs(most_matches),
    Overload::new(".join", &[List], String),
    Overload::new(".join", &[List, String], String).costs(|call| call.size(0) * call.size(1)),
    // An int can print as 64 digits.
    Overload::new(".format", &[String, List], String).costs(|call| call.size(1) * 4).except(unsupported_format),
    Overload::new("strings.quote", &[String], String),
    Overload::new("matches", &[String, String], Bool).runs(matches),
    Overload::new(".matches", &[String, String], Bool).runs(matches),
    Overload::new(".find", &[String, String], String).runs(find),
    Overload::generic(".findAll", &[String, String], strings).runs(|call| find_all(call, -1)),
    Overload::generic(".findAll", &[String, String, Int], strings).runs(|call| find_all(call, call.int(2)?)),
];

fn strings(_: &Type) -> Type {
    Type::containing(List, String)
}

fn search_steps(call: &Call) -> u64 {
    bytes(call.value(0)) * call.size(1) / BYTES_PER_STEP
}

fn past_the_end<'v>(call: &Call<'_, 'v>) -> Option<Outcome<'v>> {
    let (text, sought, offset) = (call.text(0).ok()?, call.text(1).ok()?, call.int(2).ok()?);
    (!sought.is_empty() && offset >= text.chars().count() as i64).then(|| int(-1))
}

/// The crate formats as later versions of the extension do, which differ on doubles, lists and maps.
pub(crate) fn check_format(format: &str) -> Result<(), &'static str> {
    let has_double = |text: &str| text.split('%').skip(1).any(|clause| clause.starts_with(['.', 'e', 'f']));
    if format.split("%%").any(has_double) { Err("%e, %f and precisions are unsupported") } else { Ok(()) }
}

fn unsupported_format<'v>(call: &Call<'_, 'v>) -> Option<Outcome<'v>> {
    let differs = elements(call.value(1)).any(|value| matches!(Kind::of(value), Double | List | Map));
    let problem =
        check_format(call.text(0).ok()?).err().or(differs.then_some("a double, list or map is unsupported"))?;
    Some(Err(call.error(problem)))
}

fn most_matches(call: &Call) -> u64 {
    bytes(call.value(0)) / bytes(call.value(1)).max(1) + 1
}

fn replace_steps(call: &Call) -> u64 {
    most_matches(call) * call.size(2)
}

fn matches<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    search(call, |pattern, text| boolean(pattern.regex.is_match(text)))
}

fn find<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    search(call, |pattern, text| Ok(string(pattern.regex.find(text).map_or("", |found| found.as_str()))))
}

/// A negative `limit` is none.
fn find_all<'v>(call: &Call<'_, 'v>, limit: i64) -> Outcome<'v> {
    search(call, |pattern, text| {
        let matches = pattern.regex.find_iter(text).take(usize::try_from(limit).unwrap_or(usize::MAX));
        // Each match starts a new search, which may read to the end.
        let matches = matches.map(|found| {
            call.meter.charge(pattern.search_steps(&text[found.end()..]))?;
            Ok(string(found.as_str()))
        });
        Ok(Box::new(CelList::from(matches.collect::<Result<Vec<_>, ExecutionError>>()?)))
    })
}

/// Charges for one search, and runs `action` on the call's pattern and text.
fn search<'v>(call: &Call<'_, 'v>, action: impl FnOnce(&Pattern, &str) -> Outcome<'v>) -> Outcome<'v> {
    let (text, source) = (call.text(0)?, call.text(1)?);
    let computed;
    let pattern = match call.patterns.get(source) {
        Some(pattern) => pattern,
        None => {
            call.meter.charge(source.len() as u64 * 8)?;
            let outcome = Pattern::new(source);
            call.meter.charge(outcome.as_ref().map_or(pattern::MAX_BYTES, Pattern::bytes) as u64 / BYTES_PER_STEP)?;
            computed = outcome.map_err(|problem| call.error(problem))?;
            &computed
        }
    };
    call.meter.charge(pattern.search_steps(text))?;
    action(pattern, text)
}

fn string<'v>(text: &str) -> Box<dyn Val + 'v> {
    Box::new(CelString::from(text.to_owned()))
}
