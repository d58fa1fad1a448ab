//! The pod table.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use slab::Slab;

use super::{Membership, NodeId, TemplateId};
use crate::{Job, Key, Name, PodPhase, PodRecord, PodState, Time};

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
        let waited = record.state.waiting().map(|it| (it.since, it.arrival));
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
            PodState::Queued(_) | PodState::Nominated(..) => false,
        }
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
    /// Whether or not the group itself exists.
    members: HashMap<Key, BTreeMap<Name, PodId>>,
    evicted: BTreeSet<PodId>,
    nominated: BTreeSet<PodId>,
}

impl std::ops::Index<PodId> for Pods {
    type Output = PodSlot;

    fn index(&self, pod: PodId) -> &PodSlot {
        &self.slots[pod]
    }
}

impl Pods {
    pub(crate) fn id(&self, key: &Key) -> Option<PodId> {
        self.ids.get(key).copied()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&PodRecord> {
        self.id(key).map(|pod| &self.slots[pod].record)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (PodId, &PodSlot)> {
        self.slots.iter()
    }

    /// By name.
    pub(crate) fn members(&self, group: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.members.get(group).into_iter().flat_map(|members| members.values().copied())
    }

    pub(crate) fn of_job(&self, job: &Job) -> impl Iterator<Item = PodId> + use<'_> {
        let (lone, members) = match job {
            Job::Pod(key) => (self.id(key).filter(|pod| self.slots[*pod].record.pod.spec.group.is_none()), None),
            Job::Gang(key) => (None, Some(self.members(key))),
        };
        lone.into_iter().chain(members.into_iter().flatten())
    }

    pub(crate) fn evicted(&self) -> impl Iterator<Item = PodId> {
        self.evicted.iter().copied()
    }

    pub(crate) fn nominated(&self) -> impl Iterator<Item = PodId> {
        self.nominated.iter().copied()
    }

    /// The job's pods that have no placement, in the order that they came.
    pub(crate) fn waiting(&self, job: &Job) -> Vec<PodId> {
        let mut waiting: Vec<_> = self.of_job(job).filter(|pod| self.slots[*pod].is_waiting()).collect();
        waiting.sort_by_key(|pod| self.slots[*pod].rank());
        waiting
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
        if let Some(id) = id {
            self.unlist(id);
        }
        let (id, previous) = match (id, slot) {
            (Some(id), Some(slot)) => (Some(id), Some(std::mem::replace(&mut self.slots[id], slot))),
            (None, Some(slot)) => {
                let id = self.slots.insert(slot);
                self.ids.insert(key.clone(), id);
                (Some(id), None)
            }
            (_, None) => (None, self.ids.remove(key).map(|id| self.slots.remove(id))),
        };
        if let Some(id) = id {
            self.list(id);
        }
        (id, previous)
    }

    fn list(&mut self, id: PodId) {
        let record = &self.slots[id].record;
        if record.evicted {
            self.evicted.insert(id);
        }
        if self.slots[id].is_nominated() {
            self.nominated.insert(id);
        }
        if let Some(group) = record.pod.group() {
            self.members.entry(group).or_default().insert(record.pod.key.name.clone(), id);
        }
    }

    fn unlist(&mut self, id: PodId) {
        self.evicted.remove(&id);
        self.nominated.remove(&id);
        let pod = &self.slots[id].record.pod;
        if let Some(group) = pod.group()
            && let Some(members) = self.members.get_mut(&group)
        {
            members.remove(&pod.key.name);
            if members.is_empty() {
                self.members.remove(&group);
            }
        }
    }
}
