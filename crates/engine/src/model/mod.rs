//! A cluster in the shape that plugins read: node columns, shared pod templates and running counts.
//!
//! All of it follows from the stored objects and from which pod occupies which node.

mod allocations;
mod arrays;
mod bookings;
mod capacities;
mod catalog;
mod change_log;
mod counts;
mod demand;
mod devices;
mod fragmentation;
mod holds;
mod label_index;
mod labels;
mod members;
mod multiset;
mod node_counts;
mod node_set;
mod nodes;
mod pods;
mod resources;
mod shared_gpus;
mod signature;
mod spending;
mod templates;
mod tree;

use std::cell::{Ref, RefCell};

use foldhash::HashMap;

pub(crate) use bookings::Booked;
pub(crate) use capacities::ClassCapacity;
pub(crate) use catalog::Catalog;
pub(crate) use change_log::ChangeLog;
pub(crate) use counts::{CarriedTerm, PodClause, TermRole};
pub(crate) use demand::{charged_requests, requests_of};
pub(crate) use devices::{Assumed, DeviceId, Request, Source, Usage, WHOLE, named_claims};
pub(crate) use fragmentation::Leftover;
pub(crate) use holds::{Holder, Holds};
pub(crate) use label_index::BySelector;
pub(crate) use labels::LabelColumn;
pub(crate) use members::JobCounts;
use multiset::{Multimap, Multiset};
pub(crate) use node_counts::{DomainCounts, NodeCounts};
pub(crate) use node_set::{BLOCK, NodeSet, ones};
pub(crate) use nodes::{NodeId, Nodes};
pub(crate) use pods::{PodId, PodSlot, Pods, Rank};
pub(crate) use resources::ResourceColumn;
pub(crate) use shared_gpus::GpuRoom;
pub(crate) use signature::Signature;
pub(crate) use templates::{Template, TemplateId, Templates};
pub(crate) use tree::{
    Account, Dimensions, Ledger, Membership, Objection, Origin, Protection, QueueId, ROOT, Tree, TreeNode,
};

use crate::{Allocation, Evictions, Job, Key, Kind, Name, Object, ObjectRef, PastUse, PodRecord, Resources, SortedMap};

/// Exact sums of amounts, which cannot wrap.
pub(crate) type Totals = SortedMap<i128>;

#[derive(Default)]
pub(crate) struct Model {
    pub(crate) catalog: Catalog,
    pub(crate) nodes: Nodes,
    pub(crate) pods: Pods,
    pub(crate) templates: Templates,
    pub(crate) tree: Tree,
    pub(crate) holds: Holds,
    pub(crate) bookings: bookings::Bookings,
    pub(crate) spending: spending::Spendings,
    pub(crate) allocations: allocations::Allocations,
    pub(crate) devices: devices::Devices,
    pub(crate) shares: shared_gpus::Shares,
    pub(crate) evictions: HashMap<Job, Evictions>,
    past_use: PastUse,
    fragmentation: fragmentation::Fragmentation,
    /// Filled as plugins ask, hence the cell.
    counts: RefCell<counts::Counts>,
    capacities: capacities::Capacities,
    /// What each namespace's pods occupy.
    usage: HashMap<Name, Totals>,
}

/// Where a pod was, so that it can be put back.
pub(crate) struct Occupancy {
    pub(crate) node: NodeId,
    pub(crate) allocations: Vec<Allocation>,
    /// It is a nominee, charged on top of its victims.
    pub(crate) is_ahead: bool,
}

impl Model {
    /// Writes or removes an object, and returns what was there.
    pub(crate) fn put_object(&mut self, reference: &ObjectRef, object: Option<Object>) -> Option<Object> {
        if reference.kind == Kind::Node {
            self.put_node(
                &reference.key.name,
                if let Some(Object::Node(node)) = &object { Some(node.clone()) } else { None },
            );
        }
        let exists = object.is_some();
        let previous = self.catalog.put(reference, object);
        self.bookings.outdate(reference, previous.is_some() != exists);
        if reference.kind == Kind::Namespace {
            self.counts.get_mut().is_stale = true;
        }
        self.update_tree(reference, previous.as_ref());
        self.update_devices(reference, previous.as_ref());
        previous
    }

    fn put_node(&mut self, name: &Name, object: Option<crate::Node>) {
        let node = self.nodes.slot(name);
        // Its labels decide which quotas its pods count against.
        self.count_node(node, -1);
        self.outdate_devices_of(node);
        let (pods, templates) = (&self.pods, &self.templates);
        self.nodes.put(name, object, |pod| &templates[pods[pod].template].demand);
        self.count_node(node, 1);
    }

    /// Sets the resources that stand for the node's devices.
    fn serve_node(&mut self, node: NodeId, served: Resources) {
        let is_resized = served != *self.nodes.served(node);
        if is_resized {
            self.count_node(node, -1);
        }
        let (pods, templates) = (&self.pods, &self.templates);
        self.nodes.serve(node, served, |pod| &templates[pods[pod].template].demand);
        if is_resized {
            self.count_node(node, 1);
        }
    }

    /// Writes or removes a pod, and returns what was there. A pod keeps its id for as long as it exists.
    pub(crate) fn put_pod(&mut self, key: &Key, record: Option<PodRecord>) -> Option<PodRecord> {
        let id = self.pods.id(key);
        let left = id.and_then(|id| self.vacate(id));
        let slot = record.map(|mut record| {
            let template = self.templates.acquire(&key.namespace, &mut record.pod.spec, &record.charges);
            let membership = self.tree.membership(&self.catalog, &record);
            PodSlot { record, template, node: None, index_on_node: 0, is_charged_ahead: false, membership }
        });
        let occupancy = slot.as_ref().and_then(|slot| {
            let assignment = slot.record.state.assignment()?;
            let (node, allocations) = (self.nodes.slot(&assignment.node), assignment.allocations.clone());
            Some(Occupancy { node, allocations, is_ahead: slot.is_nominated() })
        });
        let (old_id, (id, previous)) = (id, self.pods.put(key, id, slot));
        let mut claims = Vec::new();
        claims.extend(
            old_id.zip(previous.as_ref()).into_iter().flat_map(|(id, it)| self.devices.claims.list(id, it, -1)),
        );
        claims.extend(id.into_iter().flat_map(|id| self.devices.claims.list(id, &self.pods[id], 1)));
        let current = id.map(|id| (id, &self.pods[id]));
        self.tree.relist(old_id.zip(previous.as_ref()), current);
        for (slot, sign) in previous.iter().zip([-1]).chain(current.map(|(_, slot)| (slot, 1))) {
            self.tree.count_work(slot, &self.templates[slot.template], sign);
        }
        previous.iter().chain(current.map(|(_, slot)| slot)).for_each(|slot| self.holds.pod_changed(slot));
        if let Some((id, occupancy)) = id.zip(occupancy) {
            self.occupy(id, occupancy);
        }
        claims.iter().for_each(|claim| self.recount_claim(claim, None));
        if let Some(left) = left {
            self.nodes.forget_if_unused(left.node);
        }
        let previous = previous?;
        if let Some(unused) = self.templates.release(previous.template) {
            self.counts.get_mut().forget((previous.template, &unused));
        }
        Some(previous.record)
    }

    /// Charges a pod to a node without touching its record. Trials use this and [`Self::vacate`] directly.
    pub(crate) fn occupy(&mut self, pod: PodId, Occupancy { node, allocations, is_ahead }: Occupancy) {
        let index = self.nodes.add_pod(node, pod, &self.templates[self.pods[pod].template].demand);
        self.pods.set_node(pod, Some(node));
        let slot = self.pods.slot_mut(pod);
        (slot.index_on_node, slot.is_charged_ahead) = (index, is_ahead);
        self.tally(pod, node, 1);
        self.shares.add(node, &allocations, 1);
        self.use_claims(pod, node, &allocations, 1);
        self.allocations.give(pod, self.pods[pod].key(), node, allocations);
    }

    pub(crate) fn vacate(&mut self, pod: PodId) -> Option<Occupancy> {
        let (node, index) = (self.pods[pod].node?, self.pods[pod].index_on_node);
        self.pods.set_node(pod, None);
        if let Some(moved) = self.nodes.remove_pod(node, index, &self.templates[self.pods[pod].template].demand) {
            self.pods.slot_mut(moved).index_on_node = index;
        }
        self.tally(pod, node, -1);
        let allocations = self.allocations.take(pod, self.pods[pod].key(), node);
        self.shares.add(node, &allocations, -1);
        self.use_claims(pod, node, &allocations, -1);
        Some(Occupancy { node, allocations, is_ahead: self.pods[pod].is_charged_ahead })
    }

    /// Adds a pod to every running count, or takes it out when `sign` is -1.
    fn tally(&mut self, id: PodId, node: NodeId, sign: i32) {
        let PodSlot { record, template: template_id, .. } = &self.pods[id];
        self.templates.presence_mut(*template_id).add(node, record.pod.terminating, sign);
        let template = &self.templates[*template_id];
        self.counts.get_mut().tally(&self.catalog, (*template_id, template), node, record.pod.terminating, sign);

        let usage = self.usage.entry(template.namespace.clone()).or_default();
        usage.add_scaled(&template.demand.requests, sign.into());
        if usage.total(crate::PODS) == 0 {
            self.usage.remove(&template.namespace);
        }

        self.tree.charge(&self.pods[id], node, &template.demand.requests, sign);
    }

    /// Brings lazily kept state up to date before pods are judged.
    pub(crate) fn tidy(&mut self) {
        self.nodes.rank_names();
        self.pods.shrink_if_sparse();
        self.tidy_devices();
        self.rebuild_tree_if_stale();
        self.tidy_bookings();
        self.counts.get_mut().tidy(&self.templates);
    }

    pub(crate) fn template(&self, pod: PodId) -> &Template {
        &self.templates[self.pods[pod].template]
    }

    /// How many more members a gang needs for its minimum.
    pub(crate) fn shortfall(&self, group: &crate::PodGroup) -> usize {
        (group.minimum() as usize).saturating_sub(self.pods.group_counts(&group.key).toward_minimum)
    }

    /// How many pods on each node match every clause.
    pub(crate) fn count_matching(&self, clauses: &[PodClause]) -> Ref<'_, NodeCounts> {
        let counter = self.counts.borrow_mut().counter(&self.catalog, &self.templates, clauses);
        Ref::map(self.counts.borrow(), |counts| counts.matching(counter))
    }

    /// Visits the affinity terms of placed pods that select pods of this template.
    pub(crate) fn terms_selecting(&self, template: TemplateId, visit: impl FnMut(&CarriedTerm, &NodeCounts)) {
        self.counts.borrow_mut().terms_selecting(&self.catalog, (template, &self.templates[template]), visit);
    }

    pub(crate) fn usage(&self, namespace: &str) -> &Totals {
        static NONE: Totals = Totals::new();
        self.usage.get(namespace).unwrap_or(&NONE)
    }

    /// `None` for a lone pod, and for a gang whose PodGroup is missing.
    pub(crate) fn group_of(&self, job: &crate::Job) -> Option<&crate::PodGroup> {
        if let crate::Job::Gang(key) = job { self.catalog.group(key) } else { None }
    }

    /// A pod's dominant share of the cluster, in billionths.
    pub(crate) fn size_of(&self, pod: &Template) -> i64 {
        self.dominant_share(pod.demand.requests.iter().map(|(resource, amount)| (resource, i128::from(*amount))))
    }

    pub(crate) fn past_use(&self) -> &PastUse {
        &self.past_use
    }

    pub(crate) fn put_past_use(&mut self, past_use: PastUse) -> PastUse {
        self.tree.correct_weights(&past_use);
        std::mem::replace(&mut self.past_use, past_use)
    }

    /// The largest fraction of any one resource that these amounts are, in parts per billion.
    pub(crate) fn dominant_share<'a>(&self, amounts: impl Iterator<Item = (&'a Name, i128)>) -> i64 {
        let share =
            |(resource, amount): (&Name, i128)| billionths(amount, self.nodes.resource(resource)?.total_allocatable);
        amounts.filter(|(resource, _)| *resource != crate::PODS).filter_map(share).max().unwrap_or(0)
    }

    /// The pods on nodes that name the claim, by key.
    pub(crate) fn claim_users(&self, claim: &Key) -> Vec<PodId> {
        let mut users = Vec::new();
        for &template in self.templates.by_claim.get(claim) {
            let neighbours = self.templates[template].presence.iter().flat_map(|(node, _)| self.nodes.pods(node));
            users.extend(neighbours.filter(|pod| self.pods[**pod].template == template));
        }
        users.sort_by_key(|pod: &PodId| self.pods[*pod].key());
        users
    }
}

impl Totals {
    pub(crate) fn total(&self, resource: &str) -> i128 {
        self.get(resource).copied().unwrap_or(0)
    }

    pub(crate) fn add_scaled(&mut self, amounts: &Resources, factor: i128) {
        for (resource, amount) in amounts.iter() {
            *self.entry(resource) += i128::from(*amount) * factor;
        }
    }

    /// Without zeros, and with anything too large for an `i64` cut to its limit.
    pub(crate) fn saturated(&self) -> Resources {
        self.iter().filter(|(_, total)| **total != 0).map(|(name, total)| (name.clone(), saturate(*total))).collect()
    }
}

pub(crate) fn saturate(total: i128) -> i64 {
    total.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// `part / whole` in parts per billion. `None` of nothing.
pub(crate) fn billionths(part: i128, whole: i128) -> Option<i64> {
    // Floats are exact enough to order by, give the same result on every CPU, and divide far faster than `i128`.
    (whole > 0).then(|| (saturate(part) as f64 / saturate(whole) as f64 * 1e9) as i64)
}
