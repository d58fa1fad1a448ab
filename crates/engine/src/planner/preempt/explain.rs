//! Says why a victim must go, with the rule and the numbers.

use super::cost::Unit;
use super::rights::{Ground, Rights};
use crate::model::{Model, PodId, ROOT};
use crate::sharing::describe_use;
use crate::{Name, Reason};

/// A pod that a nominee waits for.
#[derive(Clone)]
pub(crate) struct Victim {
    pub(crate) pod: PodId,
    /// `None` if it is leaving already.
    pub(crate) eviction: Option<(Reason, Name)>,
}

/// `member` is the nominee that waits for it, and shares its node if it `is_in_the_way`.
pub(super) fn victim(
    model: &Model,
    rights: &Rights,
    unit: &Unit,
    id: PodId,
    is_in_the_way: bool,
    member: PodId,
) -> Victim {
    let (pod, preemptor) = (&model.pods[id], model.pods[member].key());
    let (tree, queue) = (&model.tree, pod.membership.queue);
    let (reason, mut message) = match unit.ground {
        Ground::Leaving => return Victim { pod: id, eviction: None },
        Ground::Lent => (
            Reason::Reclaim,
            format!("It borrowed room that was held for {}, and {preemptor} now needs it.", rights.job),
        ),
        Ground::Priority => {
            let within = if queue == ROOT { String::new() } else { format!(" in {}", tree[queue]) };
            (
                Reason::Preemption,
                format!(
                    "Preempted by {preemptor}, whose priority{within} is {} against {}.",
                    rights.priority, pod.record.priority
                ),
            )
        }
        Ground::Reclaim(dimensions) => {
            let lender = dimensions.iter().next().map(|index| describe_use(model, queue, index)).unwrap_or_default();
            let owner = rights.entitlement.describe(model).unwrap_or_default();
            let message = match queue {
                ROOT => format!("It is in no queue, and {preemptor} reclaims the room: {owner}."),
                _ if queue == rights.queue => {
                    format!("It borrowed, and {preemptor}, an earlier job of its queue, is owed the room: {lender}.")
                }
                _ => format!("It borrowed, and {preemptor} reclaims the room: {lender}, while {owner}."),
            };
            (Reason::Reclaim, message)
        }
    };
    if unit.is_whole_gang && unit.pods.len() > 1 && !is_in_the_way {
        message += " Its gang would be left below its minimum, and so goes whole.";
    } else if !is_in_the_way {
        message +=
            " It is on another node, but a limit, another queue's reservation or minResources needs what it frees.";
    }
    Victim { pod: id, eviction: Some((reason, message.into())) }
}
