//! The two plugins that look at other pods: PodTopologySpread and InterPodAffinity.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::*;

use crate::World;
use crate::evaluator::{selects, tolerates};
use crate::random::{HOST, ZONE};

fn constraints(world: &World, args: &PluginArgs, pod: &Pod, when: WhenUnsatisfiable) -> Vec<SpreadConstraint> {
    let mut all = pod.spec.spread.clone();
    let mut selector = Selector::default();
    for object in world.objects.range(ObjectRef { kind: Kind::Service, key: Key::default() }..).map(|(_, it)| it) {
        let applies = match object {
            Object::Service(it) if it.selector.matches(&pod.spec.labels) => it,
            Object::ReplicaSet(it) if pod.spec.owners.iter().any(|owner| owner.name == it.key.name) => it,
            _ => continue,
        };
        if applies.key.namespace == pod.key.namespace {
            selector.0.extend(applies.selector.0.clone());
        }
    }
    if all.is_empty() && !selector.is_empty() {
        let system = [(HOST, 3), (ZONE, 5)].map(|(key, skew)| crate::random::soft_spread(key, skew));
        all = args.spread.default_constraints.clone().unwrap_or(system.into());
        all.iter_mut().for_each(|constraint| constraint.selector = Some(selector.clone()));
    }
    all.retain(|constraint| constraint.when_unsatisfiable == when);
    all
}

fn matching_on(world: &World, pod: &Pod, constraint: &SpreadConstraint, node: &Node) -> i64 {
    let Some(selector) = constraint.selector.as_ref().filter(|selector| !selector.is_empty()) else { return 0 };
    let peers = world.pods_on(node).filter(|other| other.key.namespace == pod.key.namespace && !other.terminating);
    peers.filter(|other| selector.matches(&other.spec.labels)).count() as i64
}

fn has_keys(node: &Node, constraints: &[SpreadConstraint]) -> bool {
    constraints.iter().all(|constraint| node.labels.contains(&constraint.topology_key))
}

/// Matching pods by domain, on the nodes that the pod could use and that have the keys of `needed`.
fn domains(
    world: &World,
    pod: &Pod,
    constraint: &SpreadConstraint,
    needed: &[SpreadConstraint],
) -> BTreeMap<Name, i64> {
    let mut counts = BTreeMap::new();
    for node in world.nodes().filter(|node| has_keys(node, needed)) {
        if (constraint.node_affinity == Inclusion::Ignore || selects(pod, node))
            && (constraint.node_taints == Inclusion::Ignore || tolerates(pod, node))
            && let Some(domain) = node.labels.get(&constraint.topology_key)
        {
            *counts.entry(domain.clone()).or_default() += matching_on(world, pod, constraint, node);
        }
    }
    counts
}

pub(crate) fn spread_allows(world: &World, args: &PluginArgs, pod: &Pod, node: &Node) -> bool {
    let all = constraints(world, args, pod, WhenUnsatisfiable::DoNotSchedule);
    all.iter().all(|constraint| {
        let Some(domain) = node.labels.get(&constraint.topology_key) else { return false };
        let counts = domains(world, pod, constraint, &all);
        let fewest = if counts.len() < constraint.min_domains as usize { 0 } else { *counts.values().min().unwrap() };
        let itself = constraint.selector.as_ref().is_some_and(|selector| selector.matches(&pod.spec.labels));
        counts.get(domain).unwrap_or(&0) + i64::from(itself) - fewest <= constraint.max_skew.into()
    })
}

pub(crate) fn spread_scores(world: &World, args: &PluginArgs, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
    let all = constraints(world, args, pod, WhenUnsatisfiable::ScheduleAnyway);
    let needed = if pod.spec.spread.is_empty() && args.spread.default_constraints.is_none() { &[] } else { &all[..] };
    let scored: Vec<&Node> = nodes.iter().copied().filter(|node| !all.is_empty() && has_keys(node, needed)).collect();
    let mut crowding = vec![0.0; scored.len()];
    for constraint in &all {
        let key = &constraint.topology_key;
        let counts = domains(world, pod, constraint, needed);
        let distinct = scored.iter().map(|node| node.labels.get(key)).collect::<BTreeSet<_>>().len();
        let weight = ((if key == HOST { scored.len() } else { distinct } + 2) as f64).ln();
        for (sum, node) in crowding.iter_mut().zip(&scored) {
            let Some(domain) = node.labels.get(key) else { continue };
            let count = if key == HOST { matching_on(world, pod, constraint, node) } else { counts[domain] };
            *sum += count as f64 * weight + f64::from(constraint.max_skew - 1);
        }
    }
    let raw: BTreeMap<_, _> = scored.iter().zip(crowding).map(|(node, sum)| (&node.name, sum.round() as i64)).collect();
    let (least, most) = (raw.values().min().unwrap_or(&0), raw.values().max().unwrap_or(&0));
    let score = |raw: &i64| if *most == 0 { 100 } else { 100 * (most + least - raw) / most };
    nodes.iter().map(|node| raw.get(&node.name).map_or(0, score)).collect()
}

/// Whether `owner`'s term is about `other`.
fn is_about(world: &World, term: &PodTerm, owner: &Pod, other: &Pod) -> bool {
    let namespace = &other.key.namespace;
    let labels = match world.objects.get(&ObjectRef { kind: Kind::Namespace, key: Key::global(namespace.clone()) }) {
        Some(Object::Namespace(it)) => &it.labels,
        _ => &Labels::default(),
    };
    let in_scope = match &term.namespace_selector {
        Some(selector) => selector.matches(labels) || term.namespaces.contains(namespace),
        None if term.namespaces.is_empty() => *namespace == owner.key.namespace,
        None => term.namespaces.contains(namespace),
    };
    in_scope && term.selector.as_ref().is_some_and(|selector| selector.matches(&other.spec.labels))
}

fn share_domain(term: &PodTerm, a: &Node, b: &Node) -> bool {
    a.labels.get(&term.topology_key).is_some_and(|domain| b.labels.get(&term.topology_key) == Some(domain))
}

fn placed(world: &World) -> impl Iterator<Item = (&Pod, &Node)> {
    world.nodes().flat_map(|node| world.pods_on(node).map(move |pod| (pod, node)))
}

pub(crate) fn affinity_allows(world: &World, pod: &Pod, node: &Node) -> bool {
    let repels = |owner: &Pod, other: &Pod, there: &Node| {
        let mut terms = owner.spec.anti_affinity.required.iter();
        terms.any(|term| share_domain(term, node, there) && is_about(world, term, owner, other))
    };
    if placed(world).any(|(other, there)| repels(pod, other, there) || repels(other, pod, there)) {
        return false;
    }
    let terms = &pod.spec.affinity.required;
    let is_partner = |other: &Pod| terms.iter().all(|term| is_about(world, term, pod, other));
    let has_key = |node: &Node, term: &PodTerm| node.labels.contains(&term.topology_key);
    let partners = || placed(world).filter(|(other, _)| is_partner(other)).map(|(_, there)| there);
    let is_first = || is_partner(pod) && !partners().any(|there| terms.iter().any(|term| has_key(there, term)));
    terms
        .iter()
        .all(|term| has_key(node, term) && (partners().any(|there| share_domain(term, node, there)) || is_first()))
}

pub(crate) fn affinity_scores(world: &World, args: &PluginArgs, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
    fn preferences(pod: &Pod) -> impl Iterator<Item = (&PodTerm, i32)> {
        let attract = pod.spec.affinity.preferred.iter().map(|it| (&it.term, it.weight));
        attract.chain(pod.spec.anti_affinity.preferred.iter().map(|it| (&it.term, -it.weight)))
    }
    let mut raw = vec![0; nodes.len()];
    if !args.pod_affinity.ignore_preferred_terms_of_existing_pods || preferences(pod).next().is_some() {
        for (other, there) in placed(world) {
            let hard = other.spec.affinity.required.iter().map(|term| (term, args.pod_affinity.hard_weight));
            let theirs = preferences(other).chain(hard).filter(|(term, _)| is_about(world, term, other, pod));
            for (term, weight) in preferences(pod).filter(|(term, _)| is_about(world, term, pod, other)).chain(theirs) {
                let near = raw.iter_mut().zip(nodes).filter(|(_, node)| share_domain(term, node, there));
                near.for_each(|(sum, _)| *sum += weight);
            }
        }
    }
    let (least, most) = (raw.iter().min().unwrap_or(&0), raw.iter().max().unwrap_or(&0));
    raw.iter().map(|sum| (100.0 * (f64::from(sum - least) / f64::from((most - least).max(1)))) as i64).collect()
}
