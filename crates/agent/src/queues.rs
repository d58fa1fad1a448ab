//! Sends the changes to the tree of queues.
//!
//! Kubernetes accepts what Berth refuses: a child before its parent, or the deletion of a queue that has work. So these
//! changes go in calls of their own, and those that are refused are tried again until they are accepted or outdated.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use crate::Agent;
use crate::berth::{Interrupted, Session};
use crate::kubernetes::Event;
use crate::mirror::{Id, Object, Removed};
use crate::rejections::report_skipped;

pub(crate) const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// An object to store, or `None` to delete it.
type Change = (Id, Option<Arc<Object>>);

pub(crate) struct QueueSender<'a> {
    agent: &'a Agent,
    session: &'a Session<'a>,
    retry_at: Instant,
    /// What was last said of each refused change, so that it is said once.
    refusals: HashMap<Id, String>,
}

impl<'a> QueueSender<'a> {
    pub(crate) fn new(agent: &'a Agent, session: &'a Session<'a>) -> Self {
        Self { agent, session, retry_at: Instant::now(), refusals: HashMap::new() }
    }

    pub(crate) fn is_due(&self) -> bool {
        self.retry_at <= Instant::now()
    }

    pub(crate) async fn store(&mut self) -> Result<(), Interrupted> {
        self.send_all(|(_, object)| object.is_some()).await
    }

    pub(crate) async fn delete(&mut self) -> Result<(), Interrupted> {
        self.send_all(|(_, object)| object.is_none()).await
    }

    async fn send_all(&mut self, is_wanted: fn(&Change) -> bool) -> Result<(), Interrupted> {
        let started = Instant::now();
        let mut changes: Vec<_> = self.agent.mirror.unsettled().into_iter().filter(is_wanted).collect();
        // Some changes are valid only together, such as a parent's and its child's swapping places.
        if changes.len() > 1 && self.send(&changes).await?.is_none() {
            changes.clear();
        }
        // One that is accepted may be what an earlier one lacked.
        while !changes.is_empty() {
            let (count, mut refused) = (changes.len(), Vec::new());
            for change in changes.drain(..) {
                refused.extend(self.send_one(&change).await?.map(|refusal| (change, refusal)));
            }
            if refused.len() < count {
                changes.extend(refused.into_iter().map(|(change, _)| change));
                continue;
            }
            for (change, refusal) in refused {
                self.report(change, refusal).await;
            }
        }
        // However many are refused, repeating them takes a small part of the time.
        self.retry_at = self.retry_at.max(Instant::now() + RETRY_PERIOD.max(started.elapsed() * 9));
        Ok(())
    }

    async fn send_one(&mut self, change: &Change) -> Result<Option<Interrupted>, Interrupted> {
        let refusal = self.send(std::slice::from_ref(change)).await?;
        // A Cohort cannot be stored over a queue of its name, nor the reverse.
        if refusal.as_ref().is_some_and(|refusal| refusal.blames("metadata.name")) {
            return match self.session.delete(&[removed(&change.0)]).await {
                Ok(()) => self.send(std::slice::from_ref(change)).await,
                Err(error) => error.into_refusal().map(Some),
            };
        }
        Ok(refusal)
    }

    /// Gives Berth's refusal, if it refuses.
    async fn send(&mut self, changes: &[Change]) -> Result<Option<Interrupted>, Interrupted> {
        let stored = changes.iter().filter_map(|(_, object)| object.clone()).collect();
        let gone: Vec<_> = changes.iter().filter(|(_, object)| object.is_none()).map(|(id, _)| removed(id)).collect();
        let sent = async {
            self.session.delete(&gone).await?;
            self.session.apply(stored).await
        };
        match sent.await {
            Ok(skipped) => report_skipped(self.agent, skipped).await,
            Err(error) => return error.into_refusal().map(Some),
        }
        for (id, _) in changes {
            self.agent.mirror.settle(id);
            self.refusals.remove(id);
        }
        Ok(None)
    }

    async fn report(&mut self, (id, object): Change, refusal: Interrupted) {
        let problem = refusal.message();
        if self.refusals.get(&id) == Some(&problem) {
            return;
        }
        warn!(kind = id.0, object = %id.1, problem, "Berth refuses a change to its queues; will try again");
        if let Some(object) = object {
            self.agent.kubernetes.record(&object, Event::Rejected, &problem).await;
        }
        self.refusals.insert(id, problem);
    }
}

fn removed((kind, key): &Id) -> Removed {
    Removed { kind, key: key.clone(), uid: String::new() }
}
