//! Commands, as the log and the fleet queue keep them.

use berth_engine::Name;

use super::form::{Key, Time};
use super::macros::{enums, structs};
use super::objects::{Object, ObjectRef};
use super::pods::{Pod, PodList, PodPhase};

enums! {
    enum Command {
        Apply(input: Input),
        Schedule(schedule: Schedule),
        Reconcile { group: Option<Key>, observed: PodList<Pod>, removed: Vec<Removal> },
        Delete(removals: Vec<Removal>),
        Release { pods: Vec<Removal>, groups: Vec<Key> },
        Requeue { pods: Vec<Removal>, cause: String },
        RequeueAvoiding { pods: Vec<Removal>, cause: String, nodes: Vec<Name> },
        Report(progress: Progress),
        Control { target: Target, verb: Verb },
        RecordFleetVerb { jobs: Vec<Job>, verb: Verb },
        Recall(jobs: Vec<Job>),
        Sync(input: Input),
        Resync { changed: Input, absent: Vec<ObjectRef> },
        Retry(job: Job),
        Expire(job: Job),
        Hold(job: Job),
        RecordUse,
        KeepReservations,
        SettleBudgets,
        SetAside(job: Job),
        SetClockBack,
        SetClockForward { from: Time },
    }

    enum IfUnplaced = Refuse { Refuse, Queue, Withdraw, Decline, }

    enum Job { Pod(key: Key), Gang(key: Key), }

    enum Target { Job(job: Job), Array(key: Key), }

    enum Verb { Cancel, Suspend, Resume, Reprioritise(priority: i32), }
}

structs! {
    struct Input {
        objects: Vec<Object> = optional,
        pods: PodList<Pod> = optional,
    }

    struct Schedule {
        input: Input,
        if_unplaced: IfUnplaced = optional,
        forbid_preemption: bool = optional,
        reservation_seconds: Option<u32> = optional,
    }

    struct Progress {
        job: Job,
        phase: PodPhase,
        node: Option<Name> = optional,
    }

    struct Removal {
        object: ObjectRef,
        uid: Name = optional,
    }
}
