//! PodTopologySpread: keeps matching pods even across the domains of a node label.

mod filter;
mod score;

use std::cell::Ref;
use std::sync::Arc;

pub(super) use filter::filter;
pub(super) use score::score;

use super::{first_untolerated, node_affinity};
use crate::model::{LabelColumn, NodeCounts, NodeSet, PodClause};
use crate::pipeline::Subject;
use crate::{Inclusion, Key, Kind, Name, Object, Selector, SpreadConstraint, WhenUnsatisfiable};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpreadArgs {
    /// For pods that have none, without selectors. `None` is `defaultingType: System`.
    pub default_constraints: Option<Vec<SpreadConstraint>>,
}

const HOSTNAME: &str = "kubernetes.io/hostname";

static SYSTEM_DEFAULTS: [SpreadConstraint; 2] =
    [system_default(HOSTNAME, 3), system_default("topology.kubernetes.io/zone", 5)];

const fn system_default(topology_key: &'static str, max_skew: i32) -> SpreadConstraint {
    SpreadConstraint {
        topology_key: Name::new_static(topology_key),
        selector: None,
        max_skew,
        min_domains: 1,
        when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
        node_affinity: Inclusion::Honor,
        node_taints: Inclusion::Ignore,
    }
}

/// A constraint as it applies to one pod.
struct Rule<'a> {
    constraint: &'a SpreadConstraint,
    label: Arc<LabelColumn>,
    clause: PodClause,
    /// As upstream, an empty selector counts no pods, though it does match the incoming one.
    counts_pods: bool,
}

/// The pod's own constraints of one kind. If it has none of either kind, the profile's defaults.
fn rules<'a>(pod: &Subject<'a>, kind: WhenUnsatisfiable) -> Vec<Rule<'a>> {
    let rule = |constraint: &'a SpreadConstraint, selector: Option<Selector>| Rule {
        constraint,
        label: pod.model.nodes.label(&constraint.topology_key),
        counts_pods: selector.as_ref().is_some_and(|selector| !selector.is_empty()),
        clause: PodClause::in_namespace(&pod.key.namespace, selector),
    };
    let of_kind = |constraint: &&SpreadConstraint| constraint.when_unsatisfiable == kind;
    if !pod.spec.spread.is_empty() {
        return pod.spec.spread.iter().filter(of_kind).map(|it| rule(it, it.selector.clone())).collect();
    }
    let defaults =
        pod.profile.args().spread.default_constraints.as_deref().unwrap_or(&SYSTEM_DEFAULTS).iter().filter(of_kind);
    let siblings = defaults.clone().next().map(|_| sibling_selector(pod)).filter(|selector| !selector.is_empty());
    siblings.map_or_else(Vec::new, |siblings| defaults.map(|it| rule(it, Some(siblings.clone()))).collect())
}

/// Selects the pods that share all of this pod's Services, and its controller.
fn sibling_selector(pod: &Subject) -> Selector {
    let catalog = &pod.model.catalog;
    let controller = pod.spec.owners.iter().find(|owner| owner.controller).and_then(|owner| {
        let kind = match (owner.api_version.as_str(), owner.kind.as_str()) {
            ("v1", "ReplicationController") => Kind::ReplicationController,
            ("apps/v1", "ReplicaSet") => Kind::ReplicaSet,
            ("apps/v1", "StatefulSet") => Kind::StatefulSet,
            _ => return None,
        };
        catalog.get(kind, &Key::sibling(pod.key, &owner.name))
    });
    let services = catalog.candidates(Kind::Service, &pod.key.namespace, &pod.spec.labels);
    let selectors = services.chain(controller).filter_map(|it| match it {
        Object::Service(service) => Some(service).filter(|service| service.selector.matches(&pod.spec.labels)),
        Object::ReplicationController(it) | Object::ReplicaSet(it) | Object::StatefulSet(it) => Some(it),
        _ => None,
    });
    Selector(selectors.flat_map(|selection| selection.selector.0.iter().cloned()).collect())
}

/// The nodes that have the label of every rule.
fn fully_labelled(pod: &Subject, rules: &[Rule]) -> NodeSet {
    let mut nodes = pod.model.nodes.present.clone();
    rules.iter().for_each(|rule| nodes.intersect(&rule.label.labelled));
    nodes
}

impl Rule<'_> {
    /// Narrows `nodes` by the rule's inclusion policies.
    fn included(&self, pod: &Subject, mut nodes: NodeSet) -> NodeSet {
        let all = &pod.model.nodes;
        if self.constraint.node_affinity == Inclusion::Honor {
            node_affinity::retain_allowed(all, pod.spec, &mut nodes);
        }
        if self.constraint.node_taints == Inclusion::Honor {
            let repelling =
                all.tainted.iter().filter(|node| first_untolerated(&all[*node], &pod.spec.tolerations).is_some());
            repelling.for_each(|node| nodes.set(node, false));
        }
        nodes
    }

    /// `None` if it counts no pods.
    fn counts<'m>(&self, pod: &Subject<'m>) -> Option<Ref<'m, NodeCounts>> {
        self.counts_pods.then(|| pod.model.count_matching(std::slice::from_ref(&self.clause)))
    }

    /// Only the domains of labelled nodes mean anything.
    fn count_by_domain(&self, pod: &Subject, included: &NodeSet) -> Vec<i32> {
        let mut totals = self.label.per_domain(0);
        let Some(counts) = self.counts(pod) else { return totals };
        if self.label.labelled.is_within(included) {
            counts.by_domain(&self.label).iter().for_each(|(domain, count)| totals[domain] = count.live);
        } else {
            let counts = counts.iter().filter(|(node, _)| included.contains(*node));
            counts.for_each(|(node, count)| totals[self.label.domain(node)] += count.live);
        }
        totals
    }

    /// How many domains have a node in `nodes`, and which.
    fn domains_of(&self, nodes: &NodeSet) -> (usize, Vec<bool>) {
        let seen = self.label.domains_among(nodes);
        (seen.iter().filter(|seen| **seen).count(), seen)
    }
}
