//! Which clusters a request is offered to.

use std::collections::HashSet;

use berth_engine::Selector;
use berth_proto::v1::{self, ClusterChoice, ClusterPolicy};
use berth_runtime::Caller;
use berth_store::{ClusterRow, Loss, PassedOver, Policy, Queued, Terms};

use crate::error::{Error, Result};

const MAX_NAMES: usize = 1_000;
const MAX_SELECTOR_BYTES: usize = 4_096;

pub(crate) struct Choice {
    names: Vec<String>,
    selector: Selector,
    pub(crate) policy: Policy,
}

/// A cluster that was chosen.
pub(crate) struct Candidate {
    pub(crate) name: String,
    /// Why it takes no new work, if it takes none.
    pub(crate) closed: Option<Loss>,
}

impl Choice {
    pub(crate) fn parse(given: &ClusterChoice, caller: &Caller) -> Result<Self> {
        if given.names.len() > MAX_NAMES {
            return Err(Error::invalid("clusters.names", format!("at most {MAX_NAMES} clusters may be named")));
        }
        if given.selector.len() > MAX_SELECTOR_BYTES {
            return Err(Error::invalid("clusters.selector", format!("is longer than {MAX_SELECTOR_BYTES} bytes")));
        }
        let mut seen = HashSet::new();
        for (index, name) in given.names.iter().enumerate() {
            let field = || format!("clusters.names[{index}]");
            berth_manifest::validate_name(name).map_err(|problem| Error::invalid(field(), problem))?;
            if !seen.insert(name) {
                return Err(Error::invalid(field(), format!("{name} is named twice")));
            }
            caller.check(name)?;
        }
        let policy = match ClusterPolicy::try_from(given.policy) {
            Ok(ClusterPolicy::Unspecified | ClusterPolicy::Spread) => Policy::Spread,
            Ok(ClusterPolicy::Pack) => Policy::Pack,
            Ok(ClusterPolicy::Ordered) => Policy::Ordered,
            _ => return Err(Error::invalid("clusters.policy", format!("{} is not a policy", given.policy))),
        };
        let selector = berth_manifest::parse_selector(&given.selector);
        let selector = selector.map_err(|problem| Error::invalid("clusters.selector", problem))?;
        Ok(Self { names: given.names.clone(), selector, policy })
    }

    /// In the order of the names, or else by name. `rows` are all clusters, by name.
    pub(crate) fn candidates(&self, rows: &[ClusterRow], caller: &Caller) -> Vec<Candidate> {
        let matching = |row: &ClusterRow| {
            (caller.may(&row.name) && self.selector.matches(&row.labels)).then(|| Candidate {
                name: row.name.clone(),
                closed: row.cordoned.then_some(Loss::Cordoned).or(row.stale.then_some(Loss::Stale)),
            })
        };
        if self.names.is_empty() {
            return rows.iter().filter_map(matching).collect();
        }
        let named = |name: &String| match rows.binary_search_by(|row| row.name.cmp(name)) {
            Ok(index) => matching(&rows[index]),
            Err(_) => Some(Candidate { name: name.clone(), closed: Some(Loss::Unavailable) }),
        };
        self.names.iter().filter_map(named).collect()
    }

    /// As [`Self::candidates`], but choosing no cluster that exists is taken for a mistake.
    pub(crate) fn some_candidates(&self, rows: &[ClusterRow], caller: &Caller) -> Result<Vec<Candidate>> {
        let candidates = self.candidates(rows, caller);
        if candidates.iter().any(Candidate::exists) {
            return Ok(candidates);
        }
        Err(Error::NoClusterMatches)
    }
}

impl Candidate {
    pub(crate) fn exists(&self) -> bool {
        self.closed != Some(Loss::Unavailable)
    }
}

/// Why a cluster with this [`Candidate::closed`] gets nothing.
pub(crate) fn why_closed(loss: Loss) -> &'static str {
    match loss {
        Loss::Cordoned => "the cluster is cordoned",
        Loss::Stale => "the cluster has missed its heartbeat",
        Loss::NoFit => "the job's queue is at its limit across clusters",
        _ => "the cluster does not exist, or does not answer",
    }
}

/// The choice that a queued request made.
pub fn of_terms(terms: &Terms) -> ClusterChoice {
    let policy = match terms.policy {
        Policy::Spread => ClusterPolicy::Spread,
        Policy::Pack => ClusterPolicy::Pack,
        Policy::Ordered => ClusterPolicy::Ordered,
    };
    ClusterChoice {
        names: terms.names.clone(),
        selector: terms.selector.clone(),
        policy: policy.into(),
        move_if_stale: terms.move_if_stale,
    }
}

/// Whoever offered a queued request, with the limits that it had.
pub(crate) fn caller_of(terms: &Terms) -> Caller {
    Caller::on_behalf_of(terms.caller.clone(), terms.confined_to.clone(), terms.queues.clone())
}

/// Whether `caller` has access to every cluster that a queued request could go to.
pub fn covers(caller: &Caller, terms: &Terms) -> bool {
    let reach = Some(&terms.names).filter(|names| !names.is_empty()).or(terms.confined_to.as_ref());
    reach.map_or_else(|| caller.check_all().is_ok(), |clusters| clusters.iter().all(|name| caller.may(name)))
}

/// Refuses to cancel or replace a queued request that may be for other queues than the caller's. It is in no queue
/// until a cluster takes it, so the limit of whoever offered it stands in.
pub(crate) fn check_queues(caller: &Caller, request: &Queued) -> Result<()> {
    match caller.queues() {
        Some(own) if !request.terms.queues.as_ref().is_some_and(|theirs| theirs.is_subset(own)) => {
            let problem = format!("{} was offered by a caller that may use others", request.jobs.join(", "));
            Err(berth_runtime::Error::outside_queues(caller.name(), own, &problem).into())
        }
        _ => Ok(()),
    }
}

/// Why a cluster did not get a job, as callers see it.
pub fn cluster_verdict(passed_over: &PassedOver) -> v1::ClusterVerdict {
    let loss = match passed_over.loss {
        Loss::Outranked => v1::ClusterLoss::Outranked,
        Loss::NoFit => v1::ClusterLoss::NoFit,
        Loss::NeedsPreemption => v1::ClusterLoss::NeedsPreemption,
        Loss::Filled => v1::ClusterLoss::Filled,
        Loss::Cordoned => v1::ClusterLoss::Cordoned,
        Loss::Stale => v1::ClusterLoss::Stale,
        Loss::Unavailable => v1::ClusterLoss::Unavailable,
    };
    let (cluster, message) = (passed_over.cluster.to_string(), passed_over.message.to_string());
    v1::ClusterVerdict { cluster, loss: loss.into(), message }
}
