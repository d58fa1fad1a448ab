//! Kubernetes' semver library, version 1.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::CelBool;
use semver::Version;

use super::{Call, Outcome, Overload, boolean, int, sign};
use crate::types::Kind::{Bool, Int, Semver, String};
use crate::values::CelSemver;

pub(super) const OVERLOADS: &[Overload] = &[
    Overload::new("semver", &[String], Semver).runs(semver),
    Overload::new("semver", &[String, Bool], Semver).runs(semver),
    Overload::new("isSemver", &[String], Bool).runs(|call| boolean(parse(call).is_ok())),
    Overload::new("isSemver", &[String, Bool], Bool).runs(|call| boolean(parse(call).is_ok())),
    Overload::new(".compareTo", &[Semver, Semver], Int).runs(|call| sign(compare(call)?)),
    Overload::new(".isLessThan", &[Semver, Semver], Bool).runs(|call| boolean(compare(call)?.is_lt())),
    Overload::new(".isGreaterThan", &[Semver, Semver], Bool).runs(|call| boolean(compare(call)?.is_gt())),
    Overload::new(".major", &[Semver], Int).runs(|call| int(call.get::<CelSemver>(0)?.0.major.cast_signed())),
    Overload::new(".minor", &[Semver], Int).runs(|call| int(call.get::<CelSemver>(0)?.0.minor.cast_signed())),
    Overload::new(".patch", &[Semver], Int).runs(|call| int(call.get::<CelSemver>(0)?.0.patch.cast_signed())),
];

fn semver<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    Ok(Box::new(CelSemver(parse(call)?)))
}

fn compare(call: &Call) -> Result<Ordering, ExecutionError> {
    Ok(call.get::<CelSemver>(0)?.compare(call.get(1)?))
}

fn parse(call: &Call) -> Result<Version, ExecutionError> {
    let text = call.text(0)?;
    let normalizes = call.arguments.len() > 1 && *call.get::<CelBool>(1)?.inner();
    let version = if normalizes { normalize(text).parse() } else { text.parse() };
    version.map_err(|error: semver::Error| call.error(format_args!("{text:?}: {error}")))
}

/// Drops a `v` and leading zeros, and fills in the minor and patch numbers.
fn normalize(text: &str) -> std::string::String {
    let mut parts = text.strip_prefix('v').unwrap_or(text).splitn(3, '.');
    let parts = [(); 3].map(|()| {
        let part = parts.next().unwrap_or("0");
        let digits = part.bytes().take_while(u8::is_ascii_digit).count();
        let zeros = part.bytes().take_while(|&digit| digit == b'0').count();
        &part[zeros.min(digits.saturating_sub(1))..]
    });
    parts.join(".")
}
