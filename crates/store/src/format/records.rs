//! The records that a command changes, and that a checkpoint holds.

use berth_engine::Name;

use super::decisions::{Allocation, DecisionId, GroupPhase, Reason};
use super::form::{Key, Resources, Time};
use super::macros::{enums, structs};
use super::objects::{Object, ObjectRef};
use super::pods::{Pod, PodList};

enums! {
    enum PodState {
        Observed,
        Queued(waiting: Box<Waiting>),
        Nominated(assignment: Assignment, waiting: Box<Waiting>),
        Reserved(assignment: Assignment),
        Bound(assignment: Assignment),
        Finished,
    }

    enum HoldChange { Set(hold: Hold), Cleared, }
}

structs! {
    struct Changes {
        objects: Vec<Object> = optional,
        pods: PodList<PodRecord> = optional,
        statuses: Vec<(Key, GroupStatus)> = optional,
        removed: Vec<ObjectRef> = optional,
        hold: Option<HoldChange> = optional,
    }

    struct PodRecord {
        pod: Pod,
        state: PodState,
        priority: i32 = optional,
        decision: Option<DecisionId> = optional,
        evicted: bool = optional,
        unseen: bool = optional,
    }

    struct Assignment {
        node: Name,
        since: Time,
        expires: Option<Time> = optional,
        volumes: Vec<Allocation> as allocations = optional,
    }

    struct Waiting {
        since: Time,
        arrival: (u64, u32),
        forbid_preemption: bool = optional,
        reservation_seconds: Option<u32> = optional,
        refusal: Option<Refusal> = optional,
        victims: Vec<Key> = optional,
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
    }

    struct Hold {
        group: Key,
        room: Vec<(Name, Resources)>,
        start: Option<Time>,
    }
}
