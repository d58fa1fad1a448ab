//! What a batch did to runs. Since format 2.

use berth_engine::Name;

use super::amounts::Resources;
use super::form::{Key, Labels, Time};
use super::macros::{enums, structs};

enums! {
    enum RunEvent {
        Began(terms: Box<RunTerms>, starts: Vec<RunStart>),
        Ended(pod: Key, ending: Ending, lost_seconds: u64),
        ClockSetForward { from: Time },
        ClockSetBack,
    }

    enum Ending { Finished, Evicted, Cancelled, NodeLost, Lapsed, Continued, }
}

structs! {
    struct RunTerms {
        queue: Name = optional,
        submitter: Name = optional,
        gpu_model: Name = optional,
        priority: i32 = optional,
        requests: Resources,
        labels: Labels = optional,
        run_seconds: Option<u64> = optional,
        checkpoint_seconds: Option<u32> = optional,
        preemptible: Option<bool> = optional,
        node_selector: Labels = optional,
        tolerations: Vec<Name> = optional,
    }

    struct RunStart {
        pod: Key,
        group: Option<Name> = optional,
        node: Name,
        submitted: Option<Time> = optional,
        requeued: Option<Time> = optional,
        continues: bool = optional,
    }
}
