//! ElasticQuota: admission, who is borrowing, and fair shares. Usage is whatever occupies nodes, so it cannot leak.

use super::Refused;
use crate::model::{Model, PodId, Totals};
use crate::{ElasticQuota, Name, PODS, Reason, format_amount};

pub(super) struct Breach<'a> {
    pub(super) quota: &'a ElasticQuota,
    pub(super) resource: &'a Name,
    pub(super) limit: Limit,
    pub(super) requested: i128,
    pub(super) used: i128,
    pub(super) allowed: i128,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Limit {
    /// The namespace's own max.
    Max,
    /// The total of every quota's min, which all of them share.
    TotalMin,
}

/// What placing the pod would exceed.
pub(super) fn breach(model: &Model, pod: PodId) -> Option<Breach<'_>> {
    limits(model, pod).find(|limit| limit.used + limit.requested > limit.allowed)
}

/// Every limit that applies to the pod, exceeded or not. A resource that no min names is not shared out.
pub(super) fn limits(model: &Model, pod: PodId) -> impl Iterator<Item = Breach<'_>> {
    let template = model.template(pod);
    model.catalog.quota(&template.namespace).into_iter().flat_map(move |quota| {
        let requests = template.demand.requests.iter().filter(|(_, amount)| **amount > 0);
        requests.flat_map(move |(resource, amount)| {
            let breach =
                |limit, used, allowed| Breach { quota, resource, limit, requested: i128::from(*amount), used, allowed };
            let used_in = |quota: &ElasticQuota| model.usage(&quota.key.namespace).total(resource);
            let mins = model.catalog.quotas().filter_map(|quota| quota.min.get(resource).copied().map(i128::from));
            let shared = mins.reduce(|a, b| a + b);
            let own = quota.max.get(resource).map(|max| breach(Limit::Max, used_in(quota), i128::from(*max)));
            own.into_iter()
                .chain(shared.map(|min| breach(Limit::TotalMin, model.catalog.quotas().map(used_in).sum(), min)))
        })
    })
}

impl From<Breach<'_>> for Refused {
    fn from(Breach { quota, resource, limit, requested, used, allowed }: Breach) -> Self {
        let [requested, used, allowed] = [requested, used, allowed].map(|amount| format_amount(resource, amount));
        let state = match limit {
            Limit::Max => format!("{used} of its max of {allowed} is in use"),
            Limit::TotalMin => format!("{used} of the {allowed} that all quotas' min add up to is in use"),
        };
        Self::new(
            Reason::Quota,
            format!("ElasticQuota {} does not admit {requested} more {resource}: {state}.", quota.key),
        )
    }
}

/// What a namespace will use once the pods already evicted from it are gone.
pub(super) fn lasting_usage(model: &Model, namespace: &Name) -> Totals {
    let mut usage = model.usage(namespace).clone();
    let leaving = model.pods.evicted().filter(|pod| model.pods[*pod].node.is_some()).map(|pod| model.template(pod));
    leaving.filter(|pod| pod.namespace == *namespace).for_each(|pod| usage.add_scaled(&pod.demand.requests, -1));
    usage
}

/// The resources that these pods may reclaim. None unless their namespace would stay within its min in all of them.
pub(crate) fn reclaimable(model: &Model, pods: &[PodId]) -> Vec<Name> {
    let Some(quota) = pods.first().and_then(|pod| model.catalog.quota(&model.template(*pod).namespace)) else {
        return Vec::new();
    };
    let (usage, mut demand) = (lasting_usage(model, &quota.key.namespace), Totals::default());
    pods.iter().for_each(|pod| demand.add_scaled(&model.template(*pod).demand.requests, 1));
    let owed = quota.min.iter().filter(|(resource, _)| demand.total(resource) > 0);
    let within = owed.clone().all(|(resource, min)| usage.total(resource) + demand.total(resource) <= i128::from(*min));
    owed.filter(|_| within).map(|(resource, _)| resource.clone()).collect()
}

/// The largest fraction of any one resource that a namespace holds, in parts per billion.
pub(crate) fn dominant_share(model: &Model, namespace: &str) -> i128 {
    let held = model.usage(namespace).iter().filter(|(resource, _)| *resource != PODS);
    let share = |(resource, used): (&Name, &i128)| {
        used.saturating_mul(1_000_000_000).checked_div(model.nodes.resource(resource)?.total_allocatable)
    };
    held.filter_map(share).max().unwrap_or(0)
}
