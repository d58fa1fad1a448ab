//! Objects that Berth does not take.

use berth_proto::v1::SkippedObject;
use futures::{StreamExt, stream};
use tracing::warn;

use crate::Agent;
use crate::kubernetes::{CONCURRENCY, Event};
use crate::mirror::Key;

/// Tells the owners of objects that Berth could not read.
pub(crate) async fn report_skipped(agent: &Agent, skipped: Vec<SkippedObject>) {
    let report_one = |SkippedObject { object, message }| async move {
        let reference = object.unwrap_or_default();
        let key = Key::new(&reference.namespace, &reference.name);
        warn!(kind = reference.kind, object = %key, problem = message, "Berth left an object out");
        if let Some(object) = agent.mirror.get(&reference.kind, &key) {
            agent.kubernetes.record(&object, Event::Rejected, &message).await;
        }
    };
    stream::iter(skipped).for_each_concurrent(CONCURRENCY, report_one).await;
}
