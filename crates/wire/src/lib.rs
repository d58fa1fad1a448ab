//! Translates between the engine's types and the contract's.
//!
//! What comes in is checked here, so that nothing past this crate meets a malformed name, amount or time. `berth plan`
//! uses the same functions, which is why its answers look like the service's.

mod arrays;
mod budgets;
mod decisions;
mod devices;
mod encoded;
mod enums;
mod estimates;
mod gangs;
mod inputs;
mod invalid;
mod jobs;
mod names;
mod queues;
mod read;
mod reports;
mod reservations;
mod values;

pub use arrays::change_specs;
pub use decisions::{answers, decision, dry_run_answers, node_verdict};
pub use devices::device_part;
pub use encoded::encode_answers;
pub use enums::{outcome, parse_outcomes, phase, pod_state, reason};
pub use estimates::{estimate_basis, lateness, start_estimate};
pub use gangs::parse_pod_group;
pub use inputs::{Submission, Workloads, applied, read_input, read_profile, read_reports, read_schedule, read_valid};
pub use invalid::Invalid;
pub use jobs::{parse_priority, parse_progress, parse_target};
pub use names::{
    cluster_name, decision_id, parse_decision_id, parse_job, parse_key, parse_key_in, parse_pod_removal, parse_removal,
};
pub use queues::{parse_queue, queue, queue_source};
pub use read::Read;
pub use reports::{diagnosis, estimate, node, pod, pod_group, queue_entry, quota, summary};
pub use reservations::reservation;
pub use values::{check_text, duration, labels, parse_duration, parse_labels, parse_time, quantities, timestamp};

#[cfg(test)]
mod tests;
