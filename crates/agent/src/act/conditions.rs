//! Kubernetes' lists of conditions.

use serde_json::{Value, json};

use crate::kubernetes::now;
use crate::mirror::items;

pub(super) struct Condition<'a> {
    pub(super) kind: &'a str,
    pub(super) is_true: bool,
    pub(super) reason: &'a str,
    pub(super) message: &'a str,
}

impl Condition<'_> {
    /// The conditions of `status` with this one among them. Its transition time changes only with its status.
    pub(super) fn merged_into(&self, status: &Value) -> Value {
        let value = if self.is_true { "True" } else { "False" };
        let mut conditions: Vec<_> = items(&status["conditions"]).cloned().collect();
        let position = conditions.iter().position(|it| it["type"] == self.kind);
        let unchanged = position.map(|at| &conditions[at]).filter(|old| old["status"] == value);
        let condition = json!({
            "type": self.kind,
            "status": value,
            "reason": self.reason,
            "message": self.message,
            "lastTransitionTime": unchanged.map_or_else(|| now().into(), |old| old["lastTransitionTime"].clone()),
        });
        match position {
            Some(at) => conditions[at] = condition,
            None => conditions.push(condition),
        }
        conditions.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_message_keeps_the_transition_time_and_other_conditions() {
        let then = "2020-01-01T00:00:00Z";
        let status = json!({"conditions": [
            {"type": "PodScheduled", "status": "False", "message": "old", "lastTransitionTime": then},
            {"type": "Other", "status": "True"},
        ]});
        let merged =
            |is_true| Condition { kind: "PodScheduled", is_true, reason: "", message: "new" }.merged_into(&status);

        assert_eq!(merged(false)[0]["message"], "new");
        assert_eq!(merged(false)[0]["lastTransitionTime"], then);
        assert_eq!(merged(false)[1], status["conditions"][1]);
        assert_ne!(merged(true)[0]["lastTransitionTime"], then);
    }
}
