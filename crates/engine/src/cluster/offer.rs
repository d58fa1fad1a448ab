//! What the fleet asks of a cluster's queues, whose amounts it adds up over all clusters.

use std::collections::{BTreeMap, BTreeSet};

use super::Cluster;
use super::admit::Intent;
use super::transaction::Transaction;
use crate::model::{ROOT, Totals};
use crate::*;

impl Cluster {
    /// What the input's pods would ask of each queue and of those above it, the deepest queue first. Of an array, only
    /// as many jobs count as may run. It changes nothing.
    pub fn demand_on_queues(&mut self, input: &Input, context: &Context) -> Result<Vec<(Name, Resources)>, Error> {
        if self.model.tree.is_empty() {
            return Ok(Vec::new());
        }
        let mut transaction = Transaction::new(self, context);
        input.objects.iter().try_for_each(|object| transaction.store(object))?;
        transaction.cluster.model.tidy();
        input.pods.iter().for_each(|pod| transaction.admit(pod, Intent::Observe));
        transaction.cluster.model.tidy();

        let (model, mut jobs, mut demand) = (&transaction.cluster.model, BTreeSet::new(), BTreeMap::<_, Totals>::new());
        for pod in &input.pods {
            jobs.insert(Job::of(pod));
            let is_past_cap = pod.spec.max_running().is_some_and(|cap| jobs.len() > cap as usize);
            let Some(id) = model.pods.id(&pod.key).filter(|_| !is_past_cap) else { continue };
            for queue in model.tree.path(model.pods[id].membership.queue).filter(|queue| *queue != ROOT) {
                let sum = demand.entry((std::cmp::Reverse(model.tree[queue].depth), queue)).or_default();
                sum.add_scaled(&model.template(id).demand.requests, 1);
            }
        }
        Ok(demand.into_iter().map(|((_, queue), sum)| (model.tree[queue].name.clone(), sum.saturated())).collect())
    }

    /// What the pods of a queue and of those below it ask for, whether they run or wait. It looks at each of them.
    pub fn committed(&self, queue: &Name) -> Resources {
        let (model, mut sum) = (&self.model, Totals::default());
        let mut queues = Vec::from_iter(model.tree.named(queue));
        while let Some(queue) = queues.pop() {
            queues.extend(&model.tree[queue].children);
            for pod in model.tree[queue].unfinished.values() {
                sum.add_scaled(&model.template(*pod).demand.requests, 1);
            }
        }
        sum.saturated()
    }
}
