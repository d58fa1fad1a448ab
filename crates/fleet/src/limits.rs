//! A queue's limit across clusters.
//!
//! Before a job goes to a cluster, what its queues have in every cluster is added up. Each such queue has a row, which is
//! read before the sum and replaced by the commit that takes the job, so two jobs cannot both count on the same room.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::{Input, Key, Kind, Name, Object, ObjectRef, Resources, format_amount};
use berth_runtime::{CallContext, Caller, ClusterCall, OwnedCluster};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::payload::json_payload;
use crate::rows::Tokens;

/// What an offer asks of one cluster's queues.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Demand {
    /// The deepest of its queues. Empty if it is in none.
    pub(crate) queue: Name,
    #[serde(with = "berth_store::format")]
    pub(crate) amount: Resources,
    pub(crate) limits: Vec<Limit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limit {
    queue: Name,
    resource: Name,
    most: i64,
    asked: i64,
}

impl Limit {
    pub(crate) fn is_below_job(&self) -> bool {
        self.most < self.asked
    }
}

impl Demand {
    pub(crate) fn of(cx: &mut CallContext, input: &Input) -> Result<Self> {
        let queues = cx.ask(|cluster, context| cluster.demand_on_queues(input, context))?;
        let mut limits = Vec::new();
        for (name, amount) in &queues {
            let reference = ObjectRef { kind: Kind::Queue, key: Key::global(name.clone()) };
            let Some(Object::Queue(queue)) = cx.cluster().object(&reference) else { continue };
            for (resource, &most) in queue.fleet_limit.iter().filter(|(resource, _)| amount.amount(resource) > 0) {
                limits.push(Limit {
                    queue: name.clone(),
                    resource: resource.clone(),
                    most,
                    asked: amount.amount(resource),
                });
            }
        }
        let (queue, amount) = queues.into_iter().next().unwrap_or_default();
        Ok(Self { queue, amount, limits })
    }
}

/// Keep it until the job has been placed.
#[derive(Default)]
pub(crate) struct Checked {
    pub(crate) tokens: Tokens,
    pub(crate) exceeded: Option<String>,
    /// A claim that is lost makes a worker reload, so the calls of one replica take turns.
    _turns: Vec<OwnedMutexGuard<()>>,
}

pub(crate) async fn check(fleet: &Fleet, limits: Vec<Limit>) -> Result<Checked> {
    let queues: BTreeSet<&str> = limits.iter().map(|limit| limit.queue.as_str()).collect();
    let mut checked = Checked::default();
    if queues.is_empty() {
        return Ok(checked);
    }
    for queue in &queues {
        checked._turns.push(fleet.rows.lock(format!("queue/{queue}")).await);
    }
    checked.tokens = fleet.database.query(fleet.database.store.limit_tokens(&Vec::from_iter(queues))).await?;

    let asked: BTreeSet<_> = limits.iter().map(|limit| (limit.queue.clone(), limit.resource.clone())).collect();
    let call = ReadCommitted(asked.iter().cloned().collect());
    let mut committed: BTreeMap<_, i128> = BTreeMap::new();
    for (_, answer) in fleet.ask_each(fleet.cluster_names().await?, &Caller::system(), call).await {
        // It is not named, since the caller may have no access to it.
        let Ok(Committed(amounts)) = answer else {
            let why =
                format!("Queue {} has a limit across clusters, and one of them does not answer.", limits[0].queue);
            return Ok(Checked { exceeded: Some(why), ..checked });
        };
        asked.iter().zip(amounts).for_each(|(key, amount)| *committed.entry(key).or_default() += i128::from(amount));
    }
    checked.exceeded = limits.iter().find_map(|Limit { queue, resource, most, asked }| {
        let committed = committed.get(&(queue.clone(), resource.clone())).copied().unwrap_or(0);
        (committed + i128::from(*asked) > i128::from(*most)).then(|| {
            let [has, most, asked] = [committed, (*most).into(), (*asked).into()].map(|it| format_amount(resource, it));
            format!("Queue {queue} has {has} of the {most} {resource} that it may have in all clusters, and the job asks for {asked}.")
        })
    });
    Ok(checked)
}

/// Asks what each queue's running and waiting pods ask for of a resource.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadCommitted(Vec<(Name, Name)>);

#[derive(Serialize, Deserialize)]
pub(crate) struct Committed(Vec<i64>);

json_payload!(ReadCommitted, Committed);

impl ClusterCall for ReadCommitted {
    type Request = Self;
    type Reply = Committed;
    type Error = Error;
    const NAME: &str = "ReadCommitted";

    fn request(&self) -> &Self {
        self
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Committed> {
        let read = move |cx: &mut CallContext| {
            Ok(Committed(
                self.0.iter().map(|(queue, resource)| cx.cluster().committed(queue).amount(resource)).collect(),
            ))
        };
        owned.run(read).await
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}
