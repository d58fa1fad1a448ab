//! The pod table.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;

use foldhash::HashMap;
use slab::Slab;

use super::arrays::Arrays;
use super::members::{JobCounts, Members};
use super::{Membership, NodeId, TemplateId};
use crate::{DecisionId, Job, Key, Name, NodeLoss, PodPhase, PodRecord, PodState, Refusal, Time};

pub(crate) type PodId = usize;

/// A place in line. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) priority: Reverse<i32>,
    pub(crate) since: Time,
    arrival: (u64, u32),
}

impl Rank {
    /// A placed pod keeps the rank that it waited with.
    pub(crate) fn of(record: &PodRecord) -> Self {
        let assignment = record.state.assignment();
        let waited = record.state.waiting_or_withheld().map(|it| (it.since, it.arrival));
        let (since, arrival) =
            waited.or_else(|| assignment?.submission.map(|it| (it.since, it.arrival))).unwrap_or_else(|| {
                let known = record.pod.created.or(record.pod.started).or(assignment.map(|it| it.since));
                (known.unwrap_or_default(), (0, 0))
            });
        Self { priority: Reverse(record.priority), since, arrival }
    }
}

pub(crate) struct PodSlot {
    pub(crate) record: PodRecord,
    pub(crate) template: TemplateId,
    /// The node that it is charged to. Differs from the record's assignment only during a trial.
    pub(crate) node: Option<NodeId>,
    /// Where it is in that node's list of pods.
    pub(crate) index_on_node: u32,
    /// Whether that charge is a nominee's, on top of its victims.
    pub(super) is_charged_ahead: bool,
    pub(crate) membership: Membership,
}

impl PodSlot {
    pub(crate) fn key(&self) -> &Key {
        &self.record.pod.key
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.record.evicted || self.record.pod.terminating
    }

    /// Whether it has a node and is not leaving it.
    pub(crate) fn is_live(&self) -> bool {
        self.record.state.placement().is_some() && !self.is_leaving()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.record.state.waiting().is_some()
    }

    pub(crate) fn is_withheld(&self) -> bool {
        matches!(self.record.state, PodState::Withheld(..))
    }

    pub(crate) fn job(&self) -> Job {
        Job::of(&self.record.pod)
    }

    pub(crate) fn rank(&self) -> Rank {
        Rank::of(&self.record)
    }

    pub(crate) fn is_nominated(&self) -> bool {
        matches!(self.record.state, PodState::Nominated(..))
    }

    /// Whether it helps its gang reach the minimum.
    pub(crate) fn counts_toward_minimum(&self) -> bool {
        match self.record.state {
            PodState::Finished => self.record.pod.phase == PodPhase::Succeeded && !self.record.superseded,
            PodState::Reserved(_) | PodState::Bound(_) => self.node.is_some() && !self.is_leaving(),
            PodState::Observed => self.record.pod.phase == PodPhase::Running && !self.is_leaving(),
            PodState::Queued(_) | PodState::Withheld(..) | PodState::Nominated(..) => false,
        }
    }

    /// When its reservation lapses, or it is taken off its lost node.
    pub(super) fn expiry(&self) -> Option<Time> {
        self.record.state.assignment()?.expires.into_iter().chain(self.loss_deadline()).min()
    }

    pub(crate) fn loss(&self) -> Option<NodeLoss> {
        self.record.state.assignment()?.loss
    }

    /// A pod with a UID that is leaving already has none, since only its cluster can say that it is gone.
    pub(crate) fn loss_deadline(&self) -> Option<Time> {
        self.loss().filter(|_| self.record.pod.uid.is_empty() || !self.is_leaving()).map(|loss| loss.until)
    }

    /// When it started, or else when it got its assignment.
    pub(crate) fn start(&self) -> Time {
        self.record
            .pod
            .started
            .or(self.record.state.assignment().map(|assignment| assignment.since))
            .unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct Pods {
    slots: Slab<PodSlot>,
    ids: HashMap<Key, PodId>,
    last_found: Cell<PodId>,
    /// Whether or not the group itself exists.
    members: HashMap<Key, Members>,
    evicted: BTreeSet<PodId>,
    nominated: BTreeSet<PodId>,
    withheld: BTreeSet<PodId>,
    pub(crate) arrays: Arrays,
}

impl std::ops::Index<PodId> for Pods {
    type Output = PodSlot;

    fn index(&self, pod: PodId) -> &PodSlot {
        &self.slots[pod]
    }
}

impl Pods {
    pub(crate) fn id(&self, key: &Key) -> Option<PodId> {
        // A large command goes through its pods in order several times, and a look-up by hash misses the CPU's cache.
        let last = self.last_found.get();
        let is_it =
            |id: &PodId| self.slots.get(*id).is_some_and(|slot| slot.key().name == key.name && slot.key() == key);
        let found = [last, last + 1].into_iter().find(is_it).or_else(|| self.ids.get(key).copied())?;
        self.last_found.set(found);
        Some(found)
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&PodRecord> {
        self.id(key).map(|pod| &self.slots[pod].record)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (PodId, &PodSlot)> {
        self.slots.iter()
    }

    /// By name.
    pub(crate) fn members(&self, group: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.members.get(group).into_iter().flat_map(|members| members.by_name.values().copied())
    }

    /// By name, from the first key after `after`.
    pub(crate) fn members_after(&self, group: &Key, after: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        let start = if group.namespace == after.namespace { Bound::Excluded(&after.name) } else { Bound::Unbounded };
        let members = self.members.get(group).filter(|_| group.namespace >= after.namespace);
        members.map(|it| it.by_name.range::<Name, _>((start, Bound::Unbounded))).into_iter().flatten().map(|it| *it.1)
    }

    /// The job's one pod, or its members.
    fn parts(&self, job: &Job) -> (Option<PodId>, Option<&Members>) {
        match job {
            Job::Pod(key) => (self.id(key).filter(|pod| self.slots[*pod].record.pod.spec.group.is_none()), None),
            Job::Gang(key) => (None, self.members.get(key)),
        }
    }

    pub(crate) fn of_job(&self, job: &Job) -> impl Iterator<Item = PodId> + use<'_> {
        let (lone, members) = self.parts(job);
        lone.into_iter().chain(members.into_iter().flat_map(|members| members.by_name.values().copied()))
    }

    pub(crate) fn counts(&self, job: &Job) -> JobCounts {
        let (lone, members) = self.parts(job);
        let mut counts = members.map(|members| members.counts).unwrap_or_default();
        lone.into_iter().for_each(|pod| counts.add(&self.slots[pod], 1));
        counts
    }

    pub(crate) fn group_counts(&self, group: &Key) -> JobCounts {
        self.members.get(group).map(|members| members.counts).unwrap_or_default()
    }

    /// The names of the members' owners, sorted.
    pub(crate) fn owners(&self, group: &Key) -> impl Iterator<Item = &Name> {
        self.members.get(group).into_iter().flat_map(|members| members.owners.iter())
    }

    /// The first [expiry](PodSlot::expiry) among the job's pods.
    pub(crate) fn first_expiry(&self, job: &Job) -> Option<Time> {
        let (lone, members) = self.parts(job);
        lone.and_then(|pod| self.slots[pod].expiry()).or_else(|| members?.expiries.iter().next().copied())
    }

    pub(crate) fn evicted(&self) -> impl Iterator<Item = PodId> {
        self.evicted.iter().copied()
    }

    pub(crate) fn nominated(&self) -> impl Iterator<Item = PodId> {
        self.nominated.iter().copied()
    }

    pub(crate) fn withheld(&self) -> impl Iterator<Item = PodId> {
        self.withheld.iter().copied()
    }

    pub(crate) fn has_withheld(&self) -> bool {
        !self.withheld.is_empty()
    }

    /// By name.
    pub(crate) fn withheld_of(&self, job: &Job) -> Vec<PodId> {
        self.of_job(job).filter(|pod| self.slots[*pod].is_withheld()).take(self.counts(job).withheld).collect()
    }

    /// The job's pods that have no placement, in the order that they came.
    pub(crate) fn waiting(&self, job: &Job) -> Vec<PodId> {
        let (lone, members) = self.parts(job);
        let mut waiting: Vec<_> = lone.into_iter().filter(|pod| self.slots[*pod].is_waiting()).collect();
        waiting.extend(members.into_iter().flat_map(|members| &members.waiting));
        waiting.sort_by_key(|pod| (self.slots[*pod].rank(), &self.slots[*pod].key().name));
        waiting
    }

    /// The groups whose running counts differ from those that are made afresh.
    pub(crate) fn miscounted_groups(&self) -> impl Iterator<Item = &Key> {
        let mut fresh = HashMap::<Key, Members>::default();
        for (id, pod, group) in self.iter().filter_map(|(id, pod)| Some((id, pod, pod.record.pod.group()?))) {
            let members = fresh.entry(group).or_default();
            members.add(id, pod, 1);
            members.by_name.insert(pod.key().name.clone(), id);
        }
        self.members.iter().filter(move |(group, members)| fresh.get(group) != Some(members)).map(|(group, _)| group)
    }

    /// Makes room for so many pods in all. Growing step by step would copy every slot, and hash every key, several times.
    pub(crate) fn reserve_for(&mut self, pods: usize) {
        let more = pods.saturating_sub(self.ids.len());
        self.slots.reserve(more);
        self.ids.reserve(more);
    }

    /// Gives back the space of many pods that have gone, such as a large gang that was refused.
    pub(super) fn shrink_if_sparse(&mut self) {
        if self.ids.capacity() > 8 * self.ids.len() + 4096 {
            self.ids.shrink_to_fit();
            self.slots.shrink_to_fit();
        }
    }

    /// A placed member counts toward its gang's minimum only while it is on its node.
    pub(super) fn set_node(&mut self, pod: PodId, node: Option<NodeId>) {
        let slot = &mut self.slots[pod];
        let counted = usize::from(slot.counts_toward_minimum());
        slot.node = node;
        let counts = usize::from(slot.counts_toward_minimum());
        if counts != counted
            && let Some(members) = slot.record.pod.group().and_then(|group| self.members.get_mut(&group))
        {
            members.counts.toward_minimum = members.counts.toward_minimum + counts - counted;
        }
    }

    /// For a queued pod. Nothing else in the model follows from these.
    pub(crate) fn set_refusal(&mut self, pod: PodId, refusal: Refusal, decision: DecisionId) {
        let record = &mut self.slots[pod].record;
        if let PodState::Queued(waiting) = &mut record.state {
            (waiting.refusal, record.decision) = (Some(refusal), Some(decision));
        }
    }

    pub(super) fn slot_mut(&mut self, pod: PodId) -> &mut PodSlot {
        &mut self.slots[pod]
    }

    /// Takes the key's present id, and returns its new one with the slot that was replaced.
    pub(super) fn put(
        &mut self,
        key: &Key,
        id: Option<PodId>,
        slot: Option<PodSlot>,
    ) -> (Option<PodId>, Option<PodSlot>) {
        let group_of = |slot: &PodSlot| slot.record.pod.spec.group.clone();
        let changes_group = id.map(|id| group_of(&self.slots[id])) != slot.as_ref().map(group_of);
        if let Some(id) = id {
            self.unlist(id, changes_group);
        }
        let (id, previous) = match (id, slot) {
            (Some(id), Some(slot)) => (Some(id), Some(std::mem::replace(&mut self.slots[id], slot))),
            (None, Some(slot)) => {
                let id = self.slots.insert(slot);
                self.ids.insert(key.clone(), id);
                self.last_found.set(id);
                (Some(id), None)
            }
            (_, None) => (None, self.ids.remove(key).map(|id| self.slots.remove(id))),
        };
        if let Some(id) = id {
            self.list(id, changes_group);
        }
        (id, previous)
    }

    fn list(&mut self, id: PodId, joins_group: bool) {
        let record = &self.slots[id].record;
        if record.evicted {
            self.evicted.insert(id);
        }
        if self.slots[id].is_nominated() {
            self.nominated.insert(id);
        }
        if self.slots[id].is_withheld() {
            self.withheld.insert(id);
        }
        self.arrays.add(&self.slots[id], 1);
        if let Some(group) = record.pod.group() {
            let members = self.members.entry(group).or_default();
            members.add(id, &self.slots[id], 1);
            members.by_name.extend(joins_group.then(|| (record.pod.key.name.clone(), id)));
        }
    }

    fn unlist(&mut self, id: PodId, leaves_group: bool) {
        self.evicted.remove(&id);
        self.nominated.remove(&id);
        self.withheld.remove(&id);
        self.arrays.add(&self.slots[id], -1);
        let pod = &self.slots[id].record.pod;
        if let Some(group) = pod.group()
            && let Some(members) = self.members.get_mut(&group)
        {
            members.add(id, &self.slots[id], -1);
            if leaves_group && members.by_name.remove(&pod.key.name).is_some() && members.by_name.is_empty() {
                self.members.remove(&group);
            }
        }
    }
}
