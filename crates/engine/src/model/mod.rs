//! A cluster in the shape that plugins read: node columns, shared pod templates and running counts.
//!
//! All of it follows from the stored objects and from which pod occupies which node.

mod catalog;
mod change_log;
mod counts;
mod demand;
mod holds;
mod labels;
mod node_set;
mod nodes;
mod pods;
mod resources;
mod signature;
mod templates;
mod tree;

use std::cell::{Ref, RefCell};
use std::collections::BTreeSet;

use foldhash::HashMap;

pub(crate) use catalog::Catalog;
pub(crate) use change_log::ChangeLog;
pub(crate) use counts::{CarriedTerm, NodeCounts, PodClause, TermRole};
pub(crate) use demand::requests_of;
pub(crate) use holds::{Holder, Holds};
pub(crate) use labels::LabelColumn;
pub(crate) use node_set::{BLOCK, NodeSet, ones};
pub(crate) use nodes::{NodeId, Nodes};
pub(crate) use pods::{PodId, PodSlot, Pods, Rank};
pub(crate) use resources::ResourceColumn;
pub(crate) use signature::Signature;
pub(crate) use templates::{Template, TemplateId, Templates};
pub(crate) use tree::{Dimensions, Ledger, Membership, Objection, Origin, Protection, QueueId, ROOT, Tree};

use crate::{Allocation, Evictions, Job, Key, Kind, Name, Object, ObjectRef, PastUse, PodRecord, SortedMap, Volume};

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
    pub(crate) evictions: HashMap<Job, Evictions>,
    past_use: PastUse,
    /// Filled as plugins ask, hence the cell.
    counts: RefCell<counts::Counts>,
    /// What each namespace's pods occupy.
    usage: HashMap<Name, Totals>,

    /// The pods on nodes that name each claim.
    claim_users: HashMap<Key, BTreeSet<PodId>>,
    /// What plugins have allocated to the pods on nodes.
    allocations: HashMap<PodId, Vec<Allocation>>,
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
        let previous = self.catalog.put(reference, object);
        if reference.kind == Kind::Namespace {
            self.counts.get_mut().reset(&self.templates);
        }
        self.update_tree(reference, previous.as_ref());
        previous
    }

    fn put_node(&mut self, name: &Name, object: Option<crate::Node>) {
        let node = self.nodes.slot(name);
        // Its labels decide which quotas its pods count against.
        self.count_node(node, -1);
        let (pods, templates) = (&self.pods, &self.templates);
        self.nodes.put(name, object, |pod| &templates[pods[pod].template].demand);
        self.count_node(node, 1);
    }

    /// Writes or removes a pod, and returns what was there. A pod keeps its id for as long as it exists.
    pub(crate) fn put_pod(&mut self, key: &Key, record: Option<PodRecord>) -> Option<PodRecord> {
        let id = self.pods.id(key);
        let left = id.and_then(|id| self.vacate(id));
        let slot = record.map(|mut record| {
            let template = self.templates.acquire(&key.namespace, &mut record.pod.spec);
            let membership = self.tree.membership(&self.catalog, &record);
            PodSlot { record, template, node: None, is_charged_ahead: false, membership }
        });
        let occupancy = slot.as_ref().and_then(|slot| {
            let assignment = slot.record.state.assignment()?;
            let (node, allocations) = (self.nodes.slot(&assignment.node), assignment.allocations.clone());
            Some(Occupancy { node, allocations, is_ahead: slot.is_nominated() })
        });
        let (id, previous) = self.pods.put(key, id, slot);
        let current = id.map(|id| (id, &self.pods[id]));
        self.tree.relist(previous.as_ref(), current);
        previous.iter().chain(current.map(|(_, slot)| slot)).for_each(|slot| self.holds.pod_changed(slot));
        if let Some((id, occupancy)) = id.zip(occupancy) {
            self.occupy(id, occupancy);
        }
        if let Some(left) = left {
            self.nodes.forget_if_unused(left.node);
        }
        let previous = previous?;
        if self.templates.release(previous.template) {
            self.counts.get_mut().forget(previous.template);
        }
        Some(previous.record)
    }

    /// Charges a pod to a node without touching its record. Trials use this and [`Self::vacate`] directly.
    pub(crate) fn occupy(&mut self, pod: PodId, Occupancy { node, allocations, is_ahead }: Occupancy) {
        let slot = self.pods.slot_mut(pod);
        (slot.node, slot.is_charged_ahead) = (Some(node), is_ahead);
        self.nodes.add_pod(node, pod, &self.templates[self.pods[pod].template].demand);
        self.tally(pod, node, 1);
        if !allocations.is_empty() {
            self.allocations.insert(pod, allocations);
        }
    }

    pub(crate) fn vacate(&mut self, pod: PodId) -> Option<Occupancy> {
        let node = self.pods.slot_mut(pod).node.take()?;
        self.nodes.remove_pod(node, pod, &self.templates[self.pods[pod].template].demand);
        self.tally(pod, node, -1);
        let allocations = self.allocations.remove(&pod).unwrap_or_default();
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

        for volume in &template.spec.volumes {
            let Volume::Claim(claim) = volume else { continue };
            let claim = record.pod.key.sibling(claim);
            let users = self.claim_users.entry(claim.clone()).or_default();
            if sign > 0 {
                users.insert(id);
            } else if users.remove(&id) && users.is_empty() {
                self.claim_users.remove(&claim);
            }
        }
    }

    /// Brings lazily kept state up to date before pods are judged.
    pub(crate) fn tidy(&mut self) {
        self.nodes.rank_names();
        self.rebuild_tree_if_stale();
        self.counts.get_mut().drop_if_overgrown(&self.templates);
    }

    pub(crate) fn template(&self, pod: PodId) -> &Template {
        &self.templates[self.pods[pod].template]
    }

    /// How many more members a gang needs for its minimum.
    pub(crate) fn shortfall(&self, group: &crate::PodGroup) -> usize {
        let counted = self.pods.members(&group.key).filter(|pod| self.pods[*pod].counts_toward_minimum()).count();
        (group.minimum() as usize).saturating_sub(counted)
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

    pub(crate) fn claim_users(&self, claim: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.claim_users.get(claim).into_iter().flatten().copied()
    }

    /// In no particular order.
    pub(crate) fn allocations(&self) -> impl Iterator<Item = (&PodSlot, &Allocation)> {
        self.allocations.iter().flat_map(|(pod, allocations)| allocations.iter().map(|it| (&self.pods[*pod], it)))
    }
}

impl Totals {
    pub(crate) fn total(&self, resource: &str) -> i128 {
        self.get(resource).copied().unwrap_or(0)
    }

    pub(crate) fn add_scaled(&mut self, amounts: &crate::Resources, factor: i128) {
        for (resource, amount) in amounts.iter() {
            *self.entry(resource) += i128::from(*amount) * factor;
        }
    }

    /// Without zeros, and with anything too large for an `i64` cut to its limit.
    pub(crate) fn saturated(&self) -> crate::Resources {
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
