//! Writes each PodGroup's status in the terms of its dialect.

use berth_proto::v1::{GroupPhase, PodGroup, PodGroupStatus};
use jiff::Timestamp;
use kube::api::ApiResource;
use serde_json::{Value, json};

use super::conditions::Condition;
use super::status::Wanted;
use crate::mirror::sources::{NATIVE, POD_GROUP, VOLCANO};
use crate::mirror::{Key, items, text};
use crate::{Agent, crds};

pub(super) fn statuses(agent: &Agent, groups: &[PodGroup]) -> Vec<Wanted> {
    let own = if groups.is_empty() { Default::default() } else { agent.mirror.own_groups() };
    let wanted = |group: &PodGroup| {
        let object = agent.mirror.get(POD_GROUP, &Key::parse(&group.group)).filter(|object| object.uid == group.uid)?;
        let is_empty = group.status.as_ref().is_some_and(|status| status.members == 0);
        // Another scheduler's groups have a controller of their own. But Volcano's controllers make no pod until its
        // group is admitted, and nothing in the group says whose it is.
        let is_ours = match object.resource.group.as_str() {
            _ if own.contains(&object.key) => true,
            VOLCANO if is_empty => {
                let phase = object.tree()["status"]["phase"].take();
                let awaits_admission = ["", "Pending"].contains(&text(&phase));
                (awaits_admission && !agent.options.no_group_admission) || object.written
            }
            VOLCANO => false,
            _ => object.written,
        };
        let wanted = is_ours.then(|| status(&object.resource, group, &object.tree()["status"]))??;
        Some((object, wanted))
    };
    groups.iter().filter_map(wanted).collect()
}

/// The fields of the status that Berth owns. `None` when there is nothing to say.
fn status(resource: &ApiResource, group: &PodGroup, current: &Value) -> Option<Value> {
    let status = group.status.as_ref()?;
    match resource.group.as_str() {
        NATIVE => native(&resource.version, group.spec.as_ref()?.min_member, status, current),
        VOLCANO => Some(volcano(status)),
        _ => serde_json::to_value(coscheduling(status)).ok(),
    }
}

fn coscheduling(status: &PodGroupStatus) -> crds::PodGroupStatus {
    let time = |time: berth_proto::Timestamp| Some(Timestamp::from_second(time.seconds).ok()?.to_string());
    let conditions = status.conditions.iter().map(|condition| crds::Condition {
        r#type: condition.r#type.clone(),
        status: "True".into(),
        message: condition.message.clone(),
        last_transition_time: condition.start_time.and_then(time).unwrap_or_default(),
    });
    crds::PodGroupStatus {
        phase: match status.phase() {
            GroupPhase::Scheduling => "Scheduling",
            GroupPhase::Running => "Running",
            GroupPhase::Finished => "Finished",
            GroupPhase::Failed => "Failed",
            _ => "Pending",
        }
        .into(),
        running: status.running,
        succeeded: status.succeeded,
        failed: status.failed,
        occupied_by: status.occupied_by.join(","),
        schedule_start_time: status.schedule_start_time.and_then(time),
        conditions: conditions.collect(),
    }
}

fn volcano(status: &PodGroupStatus) -> Value {
    let phase = match status.phase() {
        GroupPhase::Running => "Running",
        GroupPhase::Finished | GroupPhase::Failed => "Completed",
        // To Volcano's controllers, Pending means that the pods may not be created yet.
        _ => "Inqueue",
    };
    json!({"phase": phase, "running": status.running, "succeeded": status.succeeded, "failed": status.failed})
}

/// Kubernetes' own PodGroup has one condition for this, which stays true once it is.
fn native(version: &str, minimum: i32, status: &PodGroupStatus, current: &Value) -> Option<Value> {
    let kind = if version == "v1alpha2" { "PodGroupScheduled" } else { "PodGroupInitiallyScheduled" };
    if items(&current["conditions"]).any(|it| it["type"] == kind && it["status"] == "True") {
        return None;
    }
    let condition = if i64::from(status.placed) + i64::from(status.succeeded) >= i64::from(minimum.max(1)) {
        Condition { kind, is_true: true, reason: "Scheduled", message: "" }
    } else {
        let message = status.waiting.as_ref().map(|waiting| &waiting.message).filter(|text| !text.is_empty())?;
        Condition { kind, is_true: false, reason: "Unschedulable", message }
    };
    Some(json!({"conditions": condition.merged_into(current)}))
}

#[cfg(test)]
mod tests {
    use berth_proto::v1::QueueEntry;

    use super::*;

    #[test]
    fn a_native_group_is_unschedulable_then_scheduled_for_good() {
        let entry = QueueEntry { message: "1 of 2 members fit".into(), ..Default::default() };
        let waiting = PodGroupStatus { waiting: Some(entry), ..Default::default() };
        let placed = PodGroupStatus { placed: 2, ..Default::default() };

        let refused = native("v1beta1", 2, &waiting, &Value::Null).unwrap();
        assert_eq!(refused["conditions"][0]["reason"], "Unschedulable");
        let scheduled = native("v1beta1", 2, &placed, &refused).unwrap();
        assert_eq!(scheduled["conditions"][0]["type"], "PodGroupInitiallyScheduled");
        assert_eq!(scheduled["conditions"][0]["status"], "True");
        assert_eq!(native("v1beta1", 2, &waiting, &scheduled), None);
    }
}
