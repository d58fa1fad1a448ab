//! The `Scheduled` events. One costs the API server about as much as its bind, so they wait until the binds are done.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::Agent;
use crate::kubernetes::{CONCURRENCY, Event};
use crate::mirror::Object;

/// An event goes after this long, even beside binds.
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// It outlasts sessions.
#[derive(Default)]
pub(crate) struct Announcements(watch::Sender<State>);

#[derive(Default)]
struct State {
    /// Each pod with its node, and when it was bound.
    waiting: VecDeque<(Arc<Object>, String, Instant)>,
    is_binding: bool,
}

impl Announcements {
    pub(super) fn add(&self, pod: Arc<Object>, node: String) {
        self.0.send_modify(|state| state.waiting.push_back((pod, node, Instant::now())));
    }

    pub(super) fn set_binding(&self, is_binding: bool) {
        self.0.send_modify(|state| state.is_binding = is_binding);
    }

    async fn next(&self) -> Option<(Arc<Object>, String, Instant)> {
        let mut changes = self.0.subscribe();
        let bound = changes.wait_for(|state| !state.waiting.is_empty()).await.ok()?.waiting.front()?.2;
        drop(timeout_at(bound + LONGEST_DELAY, changes.wait_for(|state| !state.is_binding)).await);
        let mut next = None;
        self.0.send_modify(|state| next = state.waiting.pop_front());
        next
    }
}

pub(crate) async fn announce(agent: &Agent) -> Infallible {
    let due = stream::repeat(()).filter_map(|()| agent.announcements.next());
    // Half of the requests in flight are left for the next binds.
    due.for_each_concurrent(CONCURRENCY / 2, |(pod, node, _)| async move {
        let note = format!("Successfully assigned {} to {node}", pod.key);
        agent.kubernetes.record(&pod, Event::Scheduled, &note).await;
    })
    .await;
    std::future::pending().await
}
