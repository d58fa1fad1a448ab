//! The filters that the planner adds to those of the plugins.

use crate::model::{Model, NodeId, NodeSet, QueueId};
use crate::pipeline::{Events, Faults, Filter, Reads, Subject, Without};
use crate::sharing::{BindingHold, NodeKinds};
use crate::{Job, Name, format_amount};

/// The nodes that a pod is confined to, with the reason to give for the others.
#[derive(Clone, Copy)]
pub(super) struct Confine<'a> {
    pub(super) nodes: &'a NodeSet,
    pub(super) plugin: &'static str,
    pub(super) reason: &'static str,
}

pub(super) fn in_domain(nodes: Option<&NodeSet>) -> Option<Confine<'_>> {
    nodes.map(|nodes| Confine { nodes, plugin: "Topology", reason: "node(s) were outside the gang's topology domain" })
}

impl Filter for Confine<'_> {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        Faults::unless(self.nodes.contains(node))
    }

    fn sweep(&self, nodes: &mut NodeSet) {
        nodes.intersect(self.nodes);
    }

    fn wake_on(&self) -> Events {
        // Which nodes a gang may use follows from where its members are.
        Events::POD_LEFT
    }

    fn reason(&self, _: usize) -> Name {
        Name::new_static(self.reason)
    }

    fn detail(&self, _: NodeId) -> String {
        self.reason.replacen("node(s) were", "the node is", 1)
    }
}

/// Keeps a pod to the kinds of node on which its queue has quota left.
pub(super) struct QuotaNodes<'a> {
    pub(super) model: &'a Model,
    pub(super) queue: QueueId,
    pub(super) kinds: NodeKinds,
}

impl Filter for QuotaNodes<'_> {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        Faults::unless(self.kinds.include(self.model, node))
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT
    }

    fn reason(&self, _: usize) -> Name {
        format!("node(s) were beyond the quota of {}", self.model.tree[self.queue]).into()
    }

    fn detail(&self, node: NodeId) -> String {
        self.kinds.describe(self.model, node)
    }
}

/// Keeps a pod out of the room that is held for other jobs. Each hold is a reason of its own.
pub(super) struct HeldRoom<'a> {
    pub(super) subject: Subject<'a>,
    pub(super) holds: Vec<&'a BindingHold>,
}

impl HeldRoom<'_> {
    /// The resource of which too little would be left, how much of it is held, and the first hold on it.
    fn encroachment(&self, node: NodeId, without: &Without) -> Option<(&Name, i128, usize)> {
        let nodes = &self.subject.model.nodes;
        let rooms =
            self.holds.iter().enumerate().filter_map(|(index, it)| Some((index, it.hold.room_on(&nodes[node].name)?)));
        let rooms: Vec<_> = rooms.collect();
        // Held devices are kept by DynamicResources.
        let is_own = |resource: &Name| nodes[node].allocatable.amount(resource) > 0;
        self.subject
            .template
            .demand
            .asked()
            .iter()
            .filter(|(resource, request)| **request > 0 && is_own(resource))
            .find_map(|(resource, request)| {
                let (first, _) = rooms.iter().find(|(_, room)| room.amount(resource) > 0)?;
                let held: i128 = rooms.iter().map(|(_, room)| i128::from(room.amount(resource))).sum();
                let left = i128::from(nodes.free(node, resource)) + without.freed(resource) - held;
                (i128::from(*request) > left).then_some((resource, held, *first))
            })
    }

    fn holder(&self, index: usize) -> String {
        match &self.holds[index].job {
            Job::Gang(key) => format!("PodGroup {key}"),
            Job::Pod(key) => format!("Pod {key}"),
        }
    }
}

impl Filter for HeldRoom<'_> {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        self.encroachment(node, without).map_or(Faults::NONE, |(.., hold)| Faults::of(hold))
    }

    fn sweep(&self, nodes: &mut NodeSet) {
        let names = self.holds.iter().flat_map(|it| &it.hold.room).map(|(name, _)| name);
        for node in names.filter_map(|name| self.subject.model.nodes.known(name)) {
            if nodes.contains(node) && self.encroachment(node, Without::NOBODY).is_some() {
                nodes.set(node, false);
            }
        }
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT
    }

    fn reason(&self, hold: usize) -> Name {
        format!("node(s) were held for {}", self.holder(hold)).into()
    }

    fn detail(&self, node: NodeId) -> String {
        self.encroachment(node, Without::NOBODY).map_or_else(String::new, |(resource, held, hold)| {
            format!("{} {resource} is held for {}", format_amount(resource, held), self.holder(hold))
        })
    }

    fn eviction_could_help(&self, _: Faults) -> bool {
        true
    }
}
