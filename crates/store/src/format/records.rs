//! The records that a command changes, and that a checkpoint contains.

use std::collections::BTreeMap;

use berth_engine::{self as engine, Name};
use serde::{Deserialize, Serialize, Serializer};

use super::amounts::Resources;
use super::budgets::Spending;
use super::commands::Job;
use super::decisions::{Allocation, DecisionId, GroupPhase, Reason};
use super::devices::AllocatedDevice;
use super::form::{Form, Key, Labels, Map, Time};
use super::macros::{enums, structs};
use super::objects::{Object, ObjectRef};
use super::pods::{Pod, PodList};
use super::specs::NodeTerm;

enums! {
    enum PodState {
        Observed,
        Queued(waiting: Box<Waiting>),
        Withheld(cause: Withholding, waiting: Box<Waiting>),
        Nominated(assignment: Assignment, waiting: Box<Waiting>),
        Reserved(assignment: Assignment),
        Bound(assignment: Assignment),
        Finished,
    }

    enum Withholding { Suspended, ArrayCap, Cancelled, }

    enum AfterEviction = Forget { Forget, Cancel, Requeue, Suspend, }

    enum HoldPurpose = Waiting { Waiting, MinResources, Replacement { until: Time }, Move(moved: Move), }
}

structs! {
    struct Changes {
        objects: Vec<Object> = optional,
        pods: PodList<PodRecord> = optional,
        statuses: Vec<(Key, GroupStatus)> = optional,
        removed: Vec<ObjectRef> = optional,
        clears_holds: bool = optional,
        holds: Vec<(Job, Option<Hold>)> = optional,
        evictions: Vec<(Job, Option<Evictions>)> = optional,
        spending: Vec<(Name, Option<Spending>)> = optional,
        past_use: Option<PastUse> = optional,
        gpu_mix: Option<GpuMix> = optional,
    }
    retired { hold: HoldChange }

    struct PodRecord {
        pod: Pod,
        state: PodState,
        priority: i32 = optional,
        decision: Option<DecisionId> = optional,
        evicted: bool = optional,
        after_eviction: AfterEviction = optional,
        unseen: bool = optional,
        stuck: bool = optional,
        superseded: bool = optional,
        charges: Resources = optional,
        submitter: Name = optional,
        bind_refusals: Option<Box<BindRefusals>> = optional,
    }

    struct BindRefusals {
        nodes: Vec<Name>,
        count: u32,
        latest: Time,
        cause: Name,
    }

    struct Assignment {
        node: Name,
        since: Time,
        expires: Option<Time> = optional,
        volumes: Vec<Allocation> as allocations = optional,
        submission: Option<Submission> = optional,
        lent_by: Vec<Job> = optional,
        loss: Option<NodeLoss> = optional,
    }

    struct NodeLoss {
        since: Time,
        until: Time,
    }

    struct Waiting {
        since: Time,
        arrival: (u64, u32),
        forbid_preemption: bool = optional,
        reservation_seconds: Option<u32> = optional,
        refusal: Option<Refusal> = optional,
        victims: Vec<Key> = optional,
        lost_node: Option<Name> = optional,
        requeued: Option<Time> = optional,
    }

    struct Refusal {
        reason: Reason,
        message: Name,
        fingerprint: u64,
    }

    struct GroupStatus {
        phase: GroupPhase,
        members: u32,
        placed: u32,
        running: u32,
        succeeded: u32,
        failed: u32,
        occupied_by: Vec<Name>,
        schedule_start_time: Option<Time>,
        timed_out: Option<Time>,
        suspended: Option<Time> = optional,
        priority: Option<i32> = optional,
    }

    struct Hold {
        purpose: HoldPurpose = optional,
        since: Time,
        room: Vec<(Name, Resources)> = optional,
        amount: Resources = optional,
        devices: Vec<AllocatedDevice> = optional,
        start: Option<Time> = optional,
    }

    struct Move {
        until: Time,
        queue: Name = optional,
        priority: i32 = optional,
        is_owed: bool = optional,
        controller: Option<Name> = optional,
    }

    struct Evictions {
        count: u32,
        latest: Time,
        by: Vec<Job> = optional,
        submitted: Time,
        saved_seconds: u64 = optional,
        is_recalled: bool = optional,
    }

    struct PastUse {
        as_of: Time,
        by_queue: Map<i64>,
    }

    struct GpuMix {
        as_of: Time,
        pods: u32,
        shapes: Vec<(GpuShape, u32)>,
    }

    struct GpuShape {
        cpu: i64 = optional,
        memory: i64 = optional,
        count: u32 = optional,
        share: u16 = optional,
        node_selector: Labels = optional,
        node_affinity: Option<Vec<NodeTerm>> = optional,
        resource: Name = optional,
        selectors: Vec<Name> = optional,
    }
}

/// Since, the two parts of the arrival, whether it may not preempt, and its evictions. Every placed pod has one, so the
/// parts have no names.
type Submission = (Time, u64, u32, bool, u32);

impl Form<engine::Submission> for Submission {
    fn write<S: Serializer>(submission: &engine::Submission, serializer: S) -> Result<S::Ok, S::Error> {
        let engine::Submission { since, arrival, forbid_preemption, evictions } = submission;
        (since.0, arrival.0, arrival.1, forbid_preemption, evictions).serialize(serializer)
    }

    fn into_engine(self) -> engine::Submission {
        let (since, revision, position, forbid_preemption, evictions) = self;
        engine::Submission { since: engine::Time(since), arrival: (revision, position), forbid_preemption, evictions }
    }
}

/// In format 1 a cluster had one hold at most, for a gang.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
enum HoldChange {
    Set { group: Key, room: Vec<(Name, Resources)>, start: Option<Time> },
    Cleared,
}

impl HoldChange {
    fn amend(self, changes: &mut engine::Changes) {
        changes.clears_holds = true;
        let Self::Set { group, room, start } = self else { return };
        let room: Vec<(Name, engine::Resources)> = room.into_engine();
        let mut amount = BTreeMap::<Name, i64>::new();
        for (resource, part) in room.iter().flat_map(|(_, resources)| resources.iter()) {
            let sum = amount.entry(resource.clone()).or_default();
            *sum = sum.saturating_add(*part);
        }
        let hold = engine::Hold {
            purpose: engine::HoldPurpose::Waiting,
            // It was not recorded.
            since: engine::Time(0),
            room,
            amount: amount.into_iter().collect(),
            devices: Vec::new(),
            start: start.into_engine(),
        };
        changes.holds.push((engine::Job::Gang(group.into_engine()), Some(hold)));
    }
}
