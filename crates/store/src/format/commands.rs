//! Commands, as the log and the fleet queue keep them.

use berth_engine::Name;

use super::form::Key;
use super::macros::{enums, structs};
use super::objects::{Object, ObjectRef};
use super::pods::{Pod, PodList};

enums! {
    enum Command {
        Apply(input: Input),
        Schedule(schedule: Schedule),
        Reconcile { group: Option<Key>, observed: PodList<Pod>, removed: Vec<Removal> },
        Delete(removals: Vec<Removal>),
        Release { pods: Vec<Removal>, groups: Vec<Key> },
        Requeue { pods: Vec<Removal>, cause: String },
        Sync(input: Input),
        Retry(job: Job),
        Expire(job: Job),
        Hold(job: Job),
        RecordUse,
    }

    enum IfUnplaced = Refuse { Refuse, Queue, Withdraw, Decline, }

    enum Job { Pod(key: Key), Gang(key: Key), }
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

    struct Removal {
        object: ObjectRef,
        uid: Name = optional,
    }
}
