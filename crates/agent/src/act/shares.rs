//! What quotas and queues use, in the terms of each one's status. Kueue's and KAI's are left to their controllers.

use berth_proto::v1::QueueStatus;
use serde_json::{Value, json};

use super::status::Wanted;
use crate::berth::{Interrupted, Session};
use crate::mirror::Key;
use crate::mirror::sources::{BERTH, QUEUE, QUOTA, VOLCANO};
use crate::{Agent, crds};

pub(super) async fn statuses(agent: &Agent, session: &Session<'_>) -> Result<Vec<Wanted>, Interrupted> {
    let mut wanted = Vec::new();
    if !agent.mirror.all(QUOTA, |_| true).is_empty() {
        for quota in session.quotas().await? {
            wanted.extend(agent.mirror.get(QUOTA, &Key::parse(&quota.quota)).zip(Some(json!({"used": quota.used}))));
        }
    }
    if !agent.mirror.all(QUEUE, |queue| [BERTH, VOLCANO].contains(&&*queue.resource.group)).is_empty() {
        for queue in session.queues().await? {
            let Some((object, status)) = agent.mirror.get(QUEUE, &Key::parse(&queue.name)).zip(queue.status) else {
                continue;
            };
            match object.resource.group.as_str() {
                BERTH => wanted.push((object, own(status))),
                VOLCANO => wanted.push((object, volcano(&status))),
                _ => {}
            }
        }
    }
    Ok(wanted)
}

fn own(status: QueueStatus) -> Value {
    let resources = status.resources.into_iter().map(|it| crds::QueueResourceStatus {
        name: it.name,
        node_labels: it.node_labels,
        used: it.used,
        waiting: it.waiting,
        share: it.share,
    });
    let QueueStatus { running_jobs, waiting_jobs, obstacle, .. } = status;
    json!(crds::QueueStatus { running_jobs, waiting_jobs, obstacle, resources: resources.collect() })
}

fn volcano(status: &QueueStatus) -> Value {
    let on_all_nodes = status.resources.iter().filter(|it| it.node_labels.is_empty() && !it.used.is_empty());
    json!({"allocated": on_all_nodes.map(|it| (it.name.as_str(), it.used.as_str())).collect::<Value>()})
}
