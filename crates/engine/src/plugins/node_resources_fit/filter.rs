use multiversion::multiversion;

use crate::model::{BLOCK, NodeId, NodeSet, Nodes, ResourceColumn};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{FitArgs, Name, PODS, format_amount};

pub(crate) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let args = &pod.profile.args().fit;
    let need = |(resource, amount): (&'a Name, &i64)| {
        let is_fraction = pod.spec.gpu_fraction.as_ref().is_some_and(|it| it.resource == *resource);
        let served_in = pod.model.devices.class_serving(resource).filter(|_| !is_fraction).map(|_| &pod.model.nodes);
        Need { resource, amount: *amount, column: pod.model.nodes.resource(resource), served_in }
    };
    let asked = pod.template.demand.asked().iter();
    let needs = asked.filter(|(resource, amount)| **amount > 0 && !is_ignored(args, resource)).map(need);
    Filtering::run(Room(needs.collect()))
}

/// Only extended resources can be ignored.
fn is_ignored(args: &FitArgs, resource: &Name) -> bool {
    resource.split_once('/').is_some_and(|(group, _)| {
        !group.ends_with("kubernetes.io")
            && (args.ignored_resources.contains(resource) || args.ignored_resource_groups.iter().any(|it| it == group))
    })
}

struct Need<'a> {
    resource: &'a Name,
    amount: i64,
    column: Option<&'a ResourceColumn>,
    /// Set if a device class serves the resource.
    served_in: Option<&'a Nodes>,
}

impl Need<'_> {
    /// Whether it is left to DynamicResources, because the node does not offer the resource itself.
    fn is_served(&self, node: NodeId) -> bool {
        self.served_in.is_some_and(|nodes| nodes[node].allocatable.amount(self.resource) == 0)
    }

    fn is_met(&self, node: NodeId, without: &Without) -> bool {
        self.is_served(node)
            || self.column.is_some_and(|column| {
                let left =
                    || i128::from(column.allocatable[node]) - column.requested[node] + without.freed(self.resource);
                self.amount <= column.free[node]
                    || (self.amount <= column.allocatable[node] && i128::from(self.amount) <= left())
            })
    }
}

/// Each need is a reason of its own.
struct Room<'a>(Vec<Need<'a>>);

impl Filter for Room<'_> {
    fn reads(&self) -> Reads {
        Reads::load(
            self.0.iter().map(|need| (need.resource, need.amount, need.served_in.is_some())).collect::<Vec<_>>(),
        )
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        (0..self.0.len()).filter(|need| !self.0[*need].is_met(node, without)).collect()
    }

    fn sweep(&self, nodes: &mut NodeSet) {
        for need in &self.0 {
            match need.column {
                _ if need.served_in.is_some() => nodes.retain(|node| need.is_met(node, Without::NOBODY)),
                Some(column) => retain_with_room(&column.free, need.amount, &mut nodes.words),
                None => nodes.words.fill(0),
            }
        }
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT
    }

    fn reason(&self, need: usize) -> Name {
        match self.0[need].resource.as_str() {
            PODS => Name::new_static("Too many pods"),
            resource => format!("Insufficient {resource}").into(),
        }
    }

    fn detail(&self, node: NodeId) -> String {
        let unmet = self.0.iter().filter(|need| !need.is_met(node, Without::NOBODY));
        let describe = |Need { resource, amount, column, .. }: &Need| {
            let (free, all) = column.map_or((0, 0), |column| (column.free[node].max(0), column.allocatable[node]));
            let [amount, free, all] = [*amount, free, all].map(|amount| format_amount(resource, amount));
            match resource.as_str() {
                PODS => format!("holds its limit of {all} pods"),
                _ => format!("needs {amount} {resource}, {free} free of {all}"),
            }
        };
        unmet.map(describe).collect::<Vec<_>>().join("; ")
    }

    fn eviction_could_help(&self, _: Faults) -> bool {
        true
    }

    fn copies(&self, node: NodeId) -> Option<(u64, usize)> {
        let copies = |need: &Need| need.column.map_or(0, |column| column.free[node].max(0) / need.amount) as u64;
        self.0
            .iter()
            .zip(0..)
            .filter(|(need, _)| !need.is_served(node))
            .map(|(need, index)| (copies(need), index))
            .min()
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn retain_with_room(free: &[i64], amount: i64, words: &mut [u64]) {
    for (word, free) in words.iter_mut().zip(free.as_chunks::<BLOCK>().0) {
        // Most blocks have room everywhere, and one pass over the signs shows that.
        if *word != 0 && free.iter().fold(0, |signs, free| signs | free | free.wrapping_sub(amount)) < 0 {
            *word &= free.iter().enumerate().fold(0, |bits, (lane, free)| bits | u64::from(*free >= amount) << lane);
        }
    }
}
