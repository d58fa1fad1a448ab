//! The node table.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::demand::Demand;
use super::{BLOCK, ChangeLog, LabelColumn, NodeSet, PodId, ResourceColumn};
use crate::{Name, Node, Resources};

/// An index into every node column.
pub(crate) type NodeId = usize;

/// Tie-break keys are `pods * RANKS + rank of the name`.
const RANKS: usize = 1 << 26;
const MOST_LABEL_COLUMNS: usize = 256;

#[derive(Default)]
pub(crate) struct Nodes {
    /// A slot that is not `present` is free, or stands for an unknown node that pods are on.
    objects: Vec<Node>,
    /// The resources that stand for each node's devices, and if there are any, those together with its own.
    served: Vec<[Resources; 2]>,
    pods: Vec<Vec<PodId>>,
    ids: HashMap<Name, NodeId>,
    free_slots: Vec<NodeId>,
    pub(crate) present: NodeSet,
    pub(crate) cordoned: NodeSet,
    pub(crate) tainted: NodeSet,
    pub(crate) lost: NodeSet,
    resources: HashMap<Name, ResourceColumn>,
    labels: RefCell<HashMap<Name, Arc<LabelColumn>>>,
    /// How many nodes have each image.
    images: HashMap<Name, usize>,
    /// Among equal scores the lowest key wins.
    pub(crate) tie_break: Vec<u64>,
    by_name: Vec<NodeId>,
    /// The nodes that have come or gone since names were ranked.
    unranked: Vec<NodeId>,
    /// Nodes whose object changed.
    pub(crate) object_log: ChangeLog,
    /// Nodes whose object or pods changed.
    pub(crate) load_log: ChangeLog,
}

impl std::ops::Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.objects[node]
    }
}

impl Nodes {
    /// The length of every column.
    pub(crate) fn slots(&self) -> usize {
        self.objects.len()
    }

    pub(crate) fn none(&self) -> NodeSet {
        NodeSet::none(self.slots())
    }

    /// Also finds an unknown node that pods are on.
    pub(crate) fn id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub(crate) fn known(&self, name: &str) -> Option<NodeId> {
        self.id(name).filter(|node| self.present.contains(*node))
    }

    pub(crate) fn pods(&self, node: NodeId) -> &[PodId] {
        &self.pods[node]
    }

    /// Its own resources, and those that stand for its devices.
    pub(crate) fn allocatable(&self, node: NodeId) -> &Resources {
        let [served, all] = &self.served[node];
        if served.is_empty() { &self.objects[node].allocatable } else { all }
    }

    pub(super) fn served(&self, node: NodeId) -> &Resources {
        &self.served[node][0]
    }

    /// `None` when no node offers it.
    pub(crate) fn resource(&self, name: &str) -> Option<&ResourceColumn> {
        self.resources.get(name)
    }

    pub(crate) fn resources(&self) -> impl ExactSizeIterator<Item = (&Name, &ResourceColumn)> {
        self.resources.iter()
    }

    pub(crate) fn free(&self, node: NodeId, resource: &str) -> i64 {
        self.resource(resource).map_or(0, |column| column.free[node])
    }

    pub(crate) fn label(&self, key: &Name) -> Arc<LabelColumn> {
        let mut columns = self.labels.borrow_mut();
        if let Some(column) = columns.get(key) {
            return column.clone();
        }
        if columns.len() == MOST_LABEL_COLUMNS {
            columns.clear();
        }
        let mut guess = 0;
        let column = Arc::new(LabelColumn::new(self.objects.iter().map(|node| node.labels.get_near(key, &mut guess))));
        columns.insert(key.clone(), column.clone());
        column
    }

    pub(crate) fn with_image(&self, image: &str) -> usize {
        self.images.get(image).copied().unwrap_or(0)
    }

    pub(crate) fn any_has_images(&self) -> bool {
        !self.images.is_empty()
    }

    /// Its position in [`Self::by_name`].
    pub(crate) fn name_rank(&self, node: NodeId) -> usize {
        self.tie_break[node] as usize % RANKS
    }

    /// The present node that has this key.
    pub(crate) fn with_tie_break(&self, key: u64) -> NodeId {
        self.by_name[key as usize % RANKS]
    }

    pub(crate) fn by_name(&self) -> &[NodeId] {
        &self.by_name
    }

    /// The node's slot, made if need be.
    pub(super) fn slot(&mut self, name: &Name) -> NodeId {
        if let Some(node) = self.id(name) {
            return node;
        }
        let node = self.free_slots.pop().unwrap_or_else(|| self.grow());
        self.objects[node].name = name.clone();
        self.ids.insert(name.clone(), node);
        node
    }

    /// Adds a block of slots and returns its first.
    fn grow(&mut self) -> NodeId {
        let (first, slots) = (self.slots(), self.slots() + BLOCK);
        self.objects.resize_with(slots, Node::default);
        self.served.resize_with(slots, Default::default);
        self.pods.resize_with(slots, Vec::new);
        self.tie_break.resize(slots, 0);
        self.free_slots.extend((first + 1..slots).rev());
        for set in [&mut self.present, &mut self.cordoned, &mut self.tainted, &mut self.lost] {
            set.grow(slots);
        }
        self.resources.values_mut().for_each(|column| column.grow(slots));
        self.labels.get_mut().clear();
        self.object_log.invalidate();
        self.load_log.invalidate();
        first
    }

    pub(super) fn forget_if_unused(&mut self, node: NodeId) {
        if !self.present.contains(node) && self.pods[node].is_empty() {
            self.ids.remove(&std::mem::take(&mut self.objects[node].name));
            self.free_slots.push(node);
        }
    }

    pub(super) fn put<'a>(&mut self, name: &Name, object: Option<Node>, demand: impl Fn(PodId) -> &'a Demand) {
        let node = self.slot(name);
        self.unranked.extend((self.present.contains(node) != object.is_some()).then_some(node));
        self.present.set(node, object.is_some());
        let object = object.unwrap_or_else(|| Node { name: name.clone(), ..Node::default() });
        self.cordoned.set(node, object.unschedulable);
        self.tainted.set(node, !object.taints.is_empty());
        self.lost.set(node, object.is_lost());
        self.labels.get_mut().retain(|key, column| column.value(node) == object.labels.get(key));
        self.count_images(node, &object);
        self.objects[node] = object;
        let served = if self.present.contains(node) { self.served(node).clone() } else { Resources::new() };
        self.serve(node, served, demand);
        self.forget_if_unused(node);
    }

    /// Sizes the node's columns anew, with these resources for its devices. What it offers itself comes first.
    pub(super) fn serve<'a>(&mut self, node: NodeId, served: Resources, demand: impl Fn(PodId) -> &'a Demand) {
        let mut all = served.clone();
        let own = self.objects[node].allocatable.iter().filter(|(_, amount)| **amount > 0 && !served.is_empty());
        own.for_each(|(resource, amount)| all.insert(resource.clone(), *amount));
        self.served[node] = [served, all];

        let (slots, mut columns) = (self.slots(), std::mem::take(&mut self.resources));
        for (resource, _) in self.allocatable(node).iter() {
            columns.entry(resource.clone()).or_default().grow(slots);
        }
        columns.retain(|resource, column| {
            column.reset(node, self.allocatable(node).amount(resource));
            column.total_allocatable > 0
        });
        self.resources = columns;
        for pod in self.pods[node].clone() {
            self.charge(node, demand(pod), 1);
        }
        self.object_log.push(node);
        self.load_log.push(node);
    }

    fn count_images(&mut self, node: NodeId, replacement: &Node) {
        for (image, _) in replacement.images.iter() {
            *self.images.entry(image.clone()).or_default() += 1;
        }
        for (image, _) in self.objects[node].images.iter() {
            match self.images.get_mut(image) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.images.remove(image)),
            }
        }
    }

    /// Returns its index among the node's pods.
    pub(super) fn add_pod(&mut self, node: NodeId, pod: PodId, demand: &Demand) -> u32 {
        self.pods[node].push(pod);
        self.tie_break[node] += RANKS as u64;
        self.charge(node, demand, 1);
        self.load_log.push(node);
        self.pods[node].len() as u32 - 1
    }

    /// Returns the pod that takes over its index.
    pub(super) fn remove_pod(&mut self, node: NodeId, index: u32, demand: &Demand) -> Option<PodId> {
        self.pods[node].swap_remove(index as usize);
        self.tie_break[node] -= RANKS as u64;
        self.charge(node, demand, -1);
        self.load_log.push(node);
        self.pods[node].get(index as usize).copied()
    }

    fn charge(&mut self, node: NodeId, demand: &Demand, sign: i128) {
        for (resource, assumed) in demand.when_placed.iter() {
            if let Some(column) = self.resources.get_mut(resource) {
                column.charge(node, sign * i128::from(demand.requests.amount(resource)), sign * i128::from(*assumed));
            }
        }
    }

    pub(super) fn rank_names(&mut self) {
        match std::mem::take(&mut self.unranked)[..] {
            [] => {}
            [node] if self.present.contains(node) => self.rank_new_name(node),
            _ => self.rank_all_names(),
        }
    }

    /// Nodes that join one by one should not each cost a comparison of all names.
    fn rank_new_name(&mut self, node: NodeId) {
        let rank = self.by_name.partition_point(|other| self.objects[*other].name < self.objects[node].name);
        self.by_name[rank..].iter().for_each(|later| self.tie_break[*later] += 1);
        self.by_name.insert(rank, node);
        self.tie_break[node] = (self.pods[node].len() * RANKS + rank) as u64;
    }

    fn rank_all_names(&mut self) {
        // Starting from the last order leaves the sort little to do.
        let mut added = self.present.clone();
        self.by_name.retain(|node| self.present.contains(*node));
        self.by_name.iter().for_each(|node| added.set(*node, false));
        self.by_name.extend(added.iter());
        self.by_name.sort_by_key(|node| &self.objects[*node].name);
        for (rank, &node) in self.by_name.iter().enumerate() {
            self.tie_break[node] = (self.pods[node].len() * RANKS + rank) as u64;
        }
    }
}
