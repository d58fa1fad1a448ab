//! kube-scheduler's default profile, without volumes or preemption, as plainly as it can be put.

use std::cmp::Reverse;

use berth_engine::*;

use crate::{World, neighbours};

/// The feasible nodes, best first, with the scores that are not zero.
pub(crate) fn rank(world: &World, args: &PluginArgs, pod: &Pod) -> Vec<Candidate> {
    let nodes: Vec<&Node> = world.nodes().filter(|node| is_feasible(world, args, pod, node)).collect();
    let each = |score: &dyn Fn(&Node) -> i64| nodes.iter().map(|node| score(node)).collect::<Vec<_>>();
    let taints = scaled(each(&|node| untolerated(pod, node, &[TaintEffect::PreferNoSchedule]) as i64));
    let plugins = [
        ("TaintToleration", 3, taints.iter().map(|score| 100 - score).collect()),
        ("NodeAffinity", 2, scaled(each(&|node| preference(pod, node)))),
        ("NodeResourcesFit", 1, each(&|node| fit(world, &args.fit, pod, node))),
        ("PodTopologySpread", 2, neighbours::spread_scores(world, args, pod, &nodes)),
        ("InterPodAffinity", 2, neighbours::affinity_scores(world, args, pod, &nodes)),
        ("NodeResourcesBalancedAllocation", 1, each(&|node| balance(world, pod, node))),
        ("ImageLocality", 1, each(&|node| image_locality(world, pod, node))),
    ];
    let mut ranking = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let scores = plugins.iter().map(|(name, weight, scores)| (Name::from(*name), weight * scores[index]));
        let scores: Vec<_> = scores.filter(|(_, score)| *score != 0).collect();
        let total = scores.iter().map(|(_, score)| score).sum();
        ranking.push((world.pods_on(node).count(), Candidate { node: node.name.clone(), total, scores }));
    }
    ranking.sort_by_key(|(pods, candidate)| (Reverse(candidate.total), *pods, candidate.node.clone()));
    ranking.into_iter().map(|(_, candidate)| candidate).collect()
}

fn is_feasible(world: &World, args: &PluginArgs, pod: &Pod, node: &Node) -> bool {
    let cordon =
        Taint { key: "node.kubernetes.io/unschedulable".into(), value: "".into(), effect: TaintEffect::NoSchedule };
    let has_room = |resource: &str| {
        let wanted = request(pod, resource, 0);
        wanted == 0 || wanted + used(world, node, resource, 0) <= node.allocatable.amount(resource).into()
    };
    let mut taken = world.pods_on(node).flat_map(|other| &other.spec.host_ports);
    let clash = |a: &HostPort, b: &HostPort| a.port == b.port && (a.ip == b.ip || a.ip.is_none() || b.ip.is_none());
    (!node.unschedulable || pod.spec.tolerations.iter().any(|it| it.tolerates(&cordon)))
        && tolerates(pod, node)
        && selects(pod, node)
        && !taken.any(|port| pod.spec.host_ports.iter().any(|own| clash(own, port)))
        && (world.pods_on(node).count() as i64) < node.allocatable.amount(PODS)
        && [CPU, MEMORY, crate::random::GPU].into_iter().all(has_room)
        && neighbours::spread_allows(world, args, pod, node)
        && neighbours::affinity_allows(world, pod, node)
}

pub(crate) fn tolerates(pod: &Pod, node: &Node) -> bool {
    untolerated(pod, node, &[TaintEffect::NoSchedule, TaintEffect::NoExecute]) == 0
}

fn untolerated(pod: &Pod, node: &Node, effects: &[TaintEffect]) -> usize {
    let taints = node.taints.iter().filter(|taint| effects.contains(&taint.effect));
    taints.filter(|taint| !pod.spec.tolerations.iter().any(|it| it.tolerates(taint))).count()
}

pub(crate) fn selects(pod: &Pod, node: &Node) -> bool {
    let any = |terms: &Vec<NodeTerm>| terms.iter().any(|term| term.matches(&node.name, &node.labels));
    Selector::matching(&pod.spec.node_selector).matches(&node.labels)
        && pod.spec.node_affinity.required.as_ref().is_none_or(any)
}

fn preference(pod: &Pod, node: &Node) -> i64 {
    let met = pod.spec.node_affinity.preferred.iter().filter(|it| it.term.matches(&node.name, &node.labels));
    met.map(|it| i64::from(it.weight)).sum()
}

/// The highest becomes 100.
fn scaled(scores: Vec<i64>) -> Vec<i64> {
    let highest = scores.iter().copied().max().unwrap_or(0).max(1);
    scores.iter().map(|score| score * 100 / highest).collect()
}

/// `assumed` stands in for a container that names no request.
fn request(pod: &Pod, resource: &str, assumed: i64) -> i128 {
    let (mut running, mut peak) = (0, 0);
    for container in &pod.spec.containers {
        let amount = i128::from(*container.requests.get(resource).unwrap_or(&assumed));
        peak = peak.max(running + amount);
        running += if container.role == ContainerRole::Init { 0 } else { amount };
    }
    peak + i128::from(pod.spec.overhead.amount(resource))
}

fn used(world: &World, node: &Node, resource: &str, assumed: i64) -> i128 {
    world.pods_on(node).map(|pod| request(pod, resource, assumed)).sum()
}

fn fit(world: &World, args: &FitArgs, pod: &Pod, node: &Node) -> i64 {
    let (mut sum, mut weights) = (0, 0);
    for (resource, weight) in &args.resources {
        let assumed = match resource.as_str() {
            CPU => 100,
            MEMORY => 200 << 20,
            _ => 0,
        };
        let (room, wanted) = (i128::from(node.allocatable.amount(resource)), request(pod, resource, assumed));
        if room == 0 || (assumed == 0 && wanted == 0) {
            continue;
        }
        let taken = (wanted + used(world, node, resource, assumed)).min(room);
        let score = match &args.strategy {
            FitStrategy::LeastAllocated => ((room - taken) * 100 / room) as i64,
            FitStrategy::MostAllocated => (taken * 100 / room) as i64,
            FitStrategy::RequestedToCapacityRatio(shape) => match along(shape, (taken * 100 / room) as i64) {
                0 => continue,
                score => score,
            },
        };
        sum += score * weight;
        weights += weight;
    }
    match args.strategy {
        _ if weights == 0 => 0,
        FitStrategy::RequestedToCapacityRatio(_) => (sum as f64 / weights as f64).round() as i64,
        _ => sum / weights,
    }
}

fn along(shape: &[(u8, u8)], utilisation: i64) -> i64 {
    let points: Vec<_> = shape.iter().map(|&(x, y)| (i64::from(x), i64::from(y) * 10)).collect();
    match points.iter().position(|(x, _)| utilisation <= *x) {
        Some(0) => points[0].1,
        Some(next) => {
            let ((x0, y0), (x1, y1)) = (points[next - 1], points[next]);
            y0 + (y1 - y0) * (utilisation - x0) / (x1 - x0)
        }
        None => points[points.len() - 1].1,
    }
}

fn balance(world: &World, pod: &Pod, node: &Node) -> i64 {
    if request(pod, CPU, 0) == 0 && request(pod, MEMORY, 0) == 0 {
        return 0;
    }
    let [cpu, memory] = [CPU, MEMORY].map(|resource| {
        let taken = request(pod, resource, 0) + used(world, node, resource, 0);
        (taken as f64 / node.allocatable.amount(resource) as f64).min(1.0)
    });
    ((1.0 - ((cpu - memory) / 2.0).abs()) * 100.0) as i64
}

fn image_locality(world: &World, pod: &Pod, node: &Node) -> i64 {
    let worth = |container: &Container| {
        let holders = world.nodes().filter(|node| node.images.contains(&container.image)).count();
        (node.images.amount(&container.image) as f64 * (holders as f64 / world.nodes().count() as f64)) as i64
    };
    let (least, most) = (23 << 20, (1000 << 20) * pod.spec.containers.len() as i64);
    100 * (pod.spec.containers.iter().map(worth).sum::<i64>().clamp(least, most) - least) / (most - least)
}
