//! Writes a placement's devices into the pod's ResourceClaims, and takes them out again if the pod is not bound.
//!
//! Every write is conditional on the claim's resourceVersion, so any step may be repeated after a restart.

mod allocation;
mod extended;
mod ledger;
mod node_selector;
mod occupancy;
mod release;
mod reserve;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub(crate) use self::ledger::Ledger;
pub(super) use self::release::{Sweeper, deallocate_unusable, release};
pub(super) use self::reserve::reserve;
use crate::kubernetes::Failure;
use crate::mirror::{items, text};

/// Why a pod's claims are not ready for its bind.
#[derive(Debug)]
pub(crate) enum Obstacle {
    /// It should pass by itself. The clause says what is still so, should it take too long.
    Pending(String),
    Failed(Failure),
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        match failure {
            // The controllers write to claims and pods too, and the mirror will soon have their change.
            Failure::Outdated(message) => Self::Pending(message),
            other => Self::Failed(other),
        }
    }
}

/// The decision cannot be carried out, so Berth must make another.
fn refused(problem: String) -> Obstacle {
    Obstacle::Failed(Failure::Refused(problem))
}

/// An entry of a pod's `spec.resourceClaims`.
struct Entry<'a> {
    name: &'a str,
    /// `None` until the controller has made it from its template.
    claim: Option<&'a str>,
    is_generated: bool,
}

/// Leaves out an entry whose status says that it needs no claim.
fn entries(pod: &Value) -> impl Iterator<Item = Entry<'_>> {
    items(&pod["spec"]["resourceClaims"]).filter_map(|entry| {
        let (name, given) = (text(&entry["name"]), entry["resourceClaimName"].as_str());
        let status = items(&pod["status"]["resourceClaimStatuses"]).find(|status| status["name"] == name);
        let claim = match (given, status) {
            (None, Some(status)) => Some(status["resourceClaimName"].as_str()?),
            _ => given,
        };
        Some(Entry { name, claim, is_generated: given.is_none() })
    })
}
