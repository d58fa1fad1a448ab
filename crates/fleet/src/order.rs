//! The order in which the fleet queue is tried: that of one cluster, with the amounts of all clusters added up.
//!
//! Level by level, the queue that would borrow least for its weight goes first. Within a queue, priority and age decide.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::{Cluster, Name, Queue, QueueReport, Resources};
use berth_runtime::{Caller, ClusterCall, OwnedCluster};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::payload::json_payload;

type Amounts = BTreeMap<Name, f64>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Shares {
    capacity: Amounts,
    /// The resources that some queue deserves. If there are any, only those count.
    shared: BTreeSet<Name>,
    /// Work in no queue is under the empty name.
    queues: BTreeMap<Name, Share>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Share {
    parent: Option<Name>,
    weight_millis: u32,
    /// What it uses, less what it deserves.
    borrowed: Amounts,
}

/// A request, its queue and its demand.
pub(crate) type Entry<'a, T> = (T, &'a str, &'a Resources);

fn add(sums: &mut Amounts, amounts: impl IntoIterator<Item = (Name, f64)>) {
    amounts.into_iter().for_each(|(resource, amount)| *sums.entry(resource).or_default() += amount);
}

fn amounts(resources: &Resources) -> impl Iterator<Item = (Name, f64)> {
    resources.iter().map(|(resource, amount)| (resource.clone(), *amount as f64))
}

impl Shares {
    /// A cluster that does not answer is left out.
    pub(crate) async fn read(fleet: &Fleet, clusters: Vec<String>) -> Self {
        let mut all = Self::default();
        for shares in fleet.ask_each(clusters, &Caller::system(), ReadShares).await.into_iter().flat_map(|it| it.1) {
            add(&mut all.capacity, shares.capacity);
            all.shared.extend(shares.shared);
            for (name, share) in shares.queues {
                let first = || Share { borrowed: Amounts::new(), ..share.clone() };
                add(&mut all.queues.entry(name).or_insert_with(first).borrowed, share.borrowed.clone());
            }
        }
        all
    }

    fn of(cluster: &Cluster) -> Self {
        let (mut shares, mut unqueued) = (Self::default(), amounts(&cluster.requested()).collect());
        shares.capacity.extend(amounts(&cluster.allocatable()));
        for QueueReport { name, parent, weight_millis, resources, .. } in cluster.queues() {
            // Amounts on some nodes are part of those on all nodes, where a queue has both.
            let has_whole = |name: &Name| resources.iter().any(|it| it.resource == *name && it.node_labels.is_empty());
            let counted = || resources.iter().filter(|it| it.node_labels.is_empty() || !has_whole(&it.resource));
            let mut borrowed = Amounts::new();
            add(&mut borrowed, counted().map(|it| (it.resource.clone(), it.used as f64 - it.deserved as f64)));
            if parent.is_none() {
                add(&mut unqueued, counted().map(|it| (it.resource.clone(), -(it.used as f64))));
            }
            shares.shared.extend(counted().filter(|it| it.deserved > 0).map(|it| it.resource.clone()));
            shares.queues.insert(name, Share { parent, weight_millis, borrowed });
        }
        let weight_millis = Queue::DEFAULT_WEIGHT_MILLIS;
        shares.queues.insert(Name::default(), Share { parent: None, weight_millis, borrowed: unqueued });
        shares
    }

    /// `entries` are by priority and age.
    pub(crate) fn order<T>(&self, entries: Vec<Entry<T>>) -> Vec<T> {
        self.order_below(0, entries).into_iter().map(|(request, ..)| request).collect()
    }

    /// The entries share the first `depth` queues of their paths. Each is counted as placed once it has its turn.
    fn order_below<'a, T>(&self, depth: usize, entries: Vec<Entry<'a, T>>) -> Vec<Entry<'a, T>> {
        let mut children: BTreeMap<Option<&str>, Vec<Entry<T>>> = BTreeMap::new();
        entries.into_iter().for_each(|entry| children.entry(self.ancestor(entry.1, depth)).or_default().push(entry));
        let line = |(child, entries): (Option<&str>, Vec<Entry<'a, T>>)| {
            let share = child.and_then(|child| self.queues.get(child)).cloned();
            let share = share.unwrap_or(Share { weight_millis: Queue::DEFAULT_WEIGHT_MILLIS, ..Share::default() });
            (share, if child.is_some() { self.order_below(depth + 1, entries) } else { entries })
        };
        let mut turns = Vec::new();
        for (mut share, entries) in children.into_iter().map(line) {
            let mut latest = 0.0_f64;
            for entry in entries {
                add(&mut share.borrowed, amounts(entry.2));
                latest = latest.max(self.borrowing(&share));
                turns.push((latest, entry));
            }
        }
        turns.sort_by(|a, b| a.0.total_cmp(&b.0));
        turns.into_iter().map(|(_, entry)| entry).collect()
    }

    /// The queue at `depth` on the way down to `queue`.
    fn ancestor<'a>(&'a self, queue: &'a str, depth: usize) -> Option<&'a str> {
        // Clusters may disagree about parents, even in a circle.
        let path = std::iter::successors(Some(queue), |child| self.queues.get(*child)?.parent.as_deref());
        path.take(Queue::DEEPEST).collect::<Vec<_>>().into_iter().rev().nth(depth)
    }

    /// The greatest part of any resource that the queue borrows, for its weight. Zero within what it deserves.
    fn borrowing(&self, share: &Share) -> f64 {
        let part =
            |(resource, amount): (&Name, &f64)| Some(amount / self.capacity.get(resource).filter(|it| **it > 0.0)?);
        let greatest = share
            .borrowed
            .iter()
            .filter(|(resource, _)| self.shared.is_empty() || self.shared.contains(*resource))
            .filter_map(part)
            .fold(0.0, f64::max);
        if greatest > 0.0 { greatest / f64::from(share.weight_millis) } else { 0.0 }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ReadShares;

json_payload!(ReadShares, Shares);

impl ClusterCall for ReadShares {
    type Request = Self;
    type Reply = Shares;
    type Error = Error;
    const NAME: &str = "ReadShares";

    fn request(&self) -> &Self {
        self
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Shares> {
        owned.run(|cx| Ok(Shares::of(cx.cluster()))).await
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each queue is its name, parent, weight, and the GPUs that it borrows. Each request asks for one.
    fn order(queues: &[(&str, &str, u32, f64)], requests: &str) -> String {
        let share = |&(name, parent, weight, borrowed): &(&str, &str, u32, f64)| {
            let parent = Some(Name::from(parent)).filter(|parent| !parent.is_empty());
            (name.into(), Share { parent, weight_millis: weight * 1000, borrowed: [("gpu".into(), borrowed)].into() })
        };
        let (capacity, shared) = ([("gpu".into(), 100.0)].into(), ["gpu".into()].into());
        let shares = Shares { capacity, shared, queues: queues.iter().map(share).collect() };
        let one = Resources::from_iter([("gpu", 1)]);
        shares.order(requests.split(' ').map(|queue| (queue, queue, &one)).collect()).join(" ")
    }

    #[test]
    fn a_queue_within_what_it_deserves_goes_first_for_as_long_as_that_lasts() {
        assert_eq!(order(&[("a", "", 1, 0.5), ("b", "", 1, -2.0)], "a a b b b b"), "b b b a b a");
    }

    #[test]
    fn borrowers_take_turns_by_weight() {
        assert_eq!(order(&[("a", "", 1, 0.1), ("b", "", 3, 0.0)], "a a b b b b b b"), "b b b a b b b a");
    }

    #[test]
    fn a_parent_with_more_children_gets_no_more_turns() {
        let tree = [("p", "", 1, 0.0), ("a", "p", 1, 0.0), ("b", "p", 1, 0.5), ("c", "", 1, 0.5)];
        assert_eq!(order(&tree, "a a b b c c"), "a c b c a b");
    }
}
