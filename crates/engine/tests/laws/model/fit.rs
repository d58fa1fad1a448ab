//! Whether pods fit, by trying every node for every one.

use berth_engine::Name;

use super::rights::{Binding, Claim};
use super::{Amounts, Pod, RESOURCES, ROOT, State, Status};

/// Pods that must start together: a lone pod, a gang's minimum or one spare.
#[derive(Clone)]
pub(crate) struct Ask {
    pub(crate) job: Name,
    pub(crate) queue: usize,
    pub(crate) priority: i32,
    pub(crate) pods: Vec<usize>,
    /// By dimension.
    pub(crate) claims: Vec<Claim>,
    pub(crate) bindings: Vec<Binding>,
}

impl Ask {
    pub(crate) fn is_owed(&self) -> bool {
        self.claims.iter().any(Claim::is_owed)
    }
}

/// Which pods take up room.
#[derive(Clone, Copy)]
pub(crate) enum View<'a> {
    /// All that have a node. As in kube-scheduler, a nominee counts on top of the victims that have yet to leave.
    Now,
    /// Those that stay, once these and the victims of earlier evictions have left.
    Without(&'a [usize]),
    /// Only the job's own.
    Empty,
}

/// Which of the holds that bind a job it keeps out of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holds {
    /// Those that it would not end in time for.
    Kept,
    /// Of those, the ones that it may not borrow from.
    Borrowed,
    Ignored,
}

/// Every way of choosing `count` of the items, earliest first.
pub(super) fn subsets(items: &[usize], count: usize) -> Vec<Vec<usize>> {
    let masks = (0..1_u32 << items.len()).filter(|mask| mask.count_ones() as usize == count);
    masks.map(|mask| (0..items.len()).filter(|bit| mask >> bit & 1 == 1).map(|bit| items[bit]).collect()).collect()
}

impl State {
    pub(crate) fn ask(&self, pods: &[usize]) -> Ask {
        let mut sorted = pods.to_vec();
        sorted.sort_unstable();
        let (first, last) = (&self.pods[sorted[0]], &self.pods[sorted[sorted.len() - 1]]);
        let claims = self.claims(first, last, self.total(pods));
        // Reading: which holds bind a gang's minimum goes by its earliest members, whichever of them are placed.
        let mut earliest = self.members(&first.job, first.status);
        earliest.truncate(self.shortfall(first));
        let bindings = match earliest.last().filter(|_| earliest != sorted) {
            Some(last) => {
                let first = &self.pods[earliest[0]];
                self.bindings(first, &self.claims(first, &self.pods[*last], self.total(&earliest)))
            }
            None => self.bindings(first, &claims),
        };
        Ask {
            job: first.job.clone(),
            queue: first.queue,
            priority: first.priority,
            pods: pods.into(),
            claims,
            bindings,
        }
    }

    fn total(&self, pods: &[usize]) -> Amounts {
        std::array::from_fn(|resource| pods.iter().map(|pod| self.pods[*pod].size[resource]).sum())
    }

    /// Everything that could start next: each choice of members that makes a job's minimum, or else each spare.
    pub(crate) fn asks(&self) -> Vec<Ask> {
        let mut asks = Vec::new();
        for first in self.jobs(Status::Waiting) {
            let need = self.shortfall(first);
            if need > 0 && !self.members(&first.job, Status::Nominated).is_empty() {
                continue;
            }
            let mut seen = Vec::new();
            for pods in subsets(&self.members(&first.job, Status::Waiting), need.max(1)) {
                let mut sizes: Vec<_> = pods.iter().map(|pod| self.pods[*pod].size).collect();
                sizes.sort_unstable();
                if !seen.contains(&sizes) {
                    seen.push(sizes);
                    asks.push(self.ask(&pods));
                }
            }
        }
        asks
    }

    /// Whether no other members would make the job's minimum with less.
    pub(crate) fn is_least(&self, ask: &Ask) -> bool {
        let (own, need) = (self.total(&ask.pods), self.shortfall(&self.pods[ask.pods[0]]));
        let others = subsets(&self.members(&ask.job, Status::Waiting), need).into_iter().map(|pods| self.total(&pods));
        need == 0 || !others.into_iter().any(|other| other != own && other[0] <= own[0] && other[1] <= own[1])
    }

    /// The other pods that are on nodes in this view.
    fn occupants<'a>(&'a self, ask: &'a Ask, view: View<'a>) -> impl Iterator<Item = &'a Pod> {
        let counts = move |(id, pod): &(usize, &Pod)| {
            pod.node.is_some()
                && !ask.pods.contains(id)
                && match view {
                    View::Now => true,
                    View::Without(gone) => pod.status != Status::Leaving && !gone.contains(id),
                    View::Empty => pod.status == Status::Running && pod.job == ask.job,
                }
        };
        self.pods.iter().enumerate().filter(counts).map(|(_, pod)| pod)
    }

    fn in_force(ask: &Ask, holds: Holds) -> impl Iterator<Item = &Binding> {
        ask.bindings.iter().filter(move |it| match holds {
            Holds::Kept => !it.ends_in_time,
            Holds::Borrowed => !it.ends_in_time && !it.is_lendable,
            Holds::Ignored => false,
        })
    }

    pub(crate) fn free(&self, ask: &Ask, view: View, holds: Holds) -> Vec<Amounts> {
        let mut free: Vec<_> = self.nodes.iter().map(|node| node.size).collect();
        let held = Self::in_force(ask, holds).flat_map(|it| it.hold.room.iter().copied());
        for (node, size) in self.occupants(ask, view).filter_map(|pod| Some((pod.node?, pod.size))).chain(held) {
            free[node] = [free[node][0] - size[0], free[node][1] - size[1]];
        }
        free
    }

    pub(crate) fn fits(&self, ask: &Ask, view: View, holds: Holds) -> bool {
        self.fits_where(ask, view, holds, &|_| true)
    }

    /// Whether the pods fit on these nodes, one for each.
    pub(crate) fn fits_on(&self, ask: &Ask, view: View, holds: Holds, nodes: &[usize]) -> bool {
        self.fits_where(ask, view, holds, &|tried| tried == nodes)
    }

    pub(crate) fn fits_where(&self, ask: &Ask, view: View, holds: Holds, accept: &dyn Fn(&[usize]) -> bool) -> bool {
        let is_admitted = |nodes: &[usize]| {
            self.dimensions().all(|index| self.is_within_limits(ask, view, holds, nodes, index))
                && self.is_protected_within_deserved(ask, view, nodes)
                && accept(nodes)
        };
        self.arrange(ask, &mut self.free(ask, view, holds), &mut Vec::new(), &is_admitted)
    }

    fn arrange(&self, ask: &Ask, free: &mut [Amounts], nodes: &mut Vec<usize>, ok: &dyn Fn(&[usize]) -> bool) -> bool {
        let Some(pod) = ask.pods.get(nodes.len()).map(|pod| &self.pods[*pod]) else { return ok(nodes) };
        (0..self.nodes.len()).any(|node| {
            let (before, size) = (free[node], pod.size);
            if (size[0] > before[0].max(0) || size[1] > before[1].max(0))
                || self.nodes[node].is_cordoned
                || (pod.kind.is_some() && pod.kind != self.nodes[node].kind)
            {
                return false;
            }
            free[node] = [before[0] - size[0], before[1] - size[1]];
            nodes.push(node);
            let fits = self.arrange(ask, free, nodes, ok);
            nodes.pop();
            free[node] = before;
            fits
        })
    }

    fn asked(&self, ask: &Ask, nodes: &[usize], index: usize) -> i64 {
        ask.pods.iter().zip(nodes).map(|(pod, node)| self.charge(self.pods[*pod].size, Some(*node), index)).sum()
    }

    /// Held quota counts as used by the holder's queue. Nodes keep work within the cluster's size, so that is a limit
    /// only while it guards another queue's idle reservation.
    fn is_within_limits(&self, ask: &Ask, view: View, holds: Holds, nodes: &[usize], index: usize) -> bool {
        let (tree, more) = (&self.tree, self.asked(ask, nodes, index));
        let within = |left_out: Option<Status>| {
            let mut own = vec![0; tree.queues.len()];
            for pod in self.occupants(ask, view).filter(|pod| Some(pod.status) != left_out) {
                own[pod.queue] += self.charge(pod.size, pod.node, index);
            }
            let loads = tree.loads(index, own.clone());
            let path = &tree.queues[ask.queue].path;
            let own_idle: i64 =
                path.iter().map(|it| (tree.queues[*it].quotas[index].reserved - loads[*it]).max(0)).sum();
            let is_guarding = loads[ROOT] > own.iter().sum::<i64>() + own_idle;
            let mut with_job = own.clone();
            with_job[ask.queue] += more;
            let unheld = tree.loads(index, with_job);

            Self::in_force(ask, holds).for_each(|it| own[it.holder.queue] += self.held(&it.hold, &it.holder, index));
            let before = tree.loads(index, own.clone());
            own[ask.queue] += more;
            let after = tree.loads(index, own);
            let limits = path.iter().filter_map(|queue| Some((*queue, tree.queues[*queue].quotas[index].limit?)));
            // What fits in its own reservation adds no load above that.
            limits.chain(is_guarding.then(|| (ROOT, self.capacity(index)))).all(|(queue, limit)| {
                after[queue] <= limit || (after[queue] == before[queue] && (queue == ROOT || unheld[queue] <= limit))
            })
        };
        more == 0
            || match view {
                View::Now => within(Some(Status::Leaving)) && within(Some(Status::Nominated)),
                View::Without(_) | View::Empty => within(None),
            }
    }

    fn is_protected_within_deserved(&self, ask: &Ask, view: View, nodes: &[usize]) -> bool {
        let is_within = |index: usize| {
            let protected = self.occupants(ask, view).filter(|pod| pod.queue == ask.queue && !pod.is_preemptible);
            let (used, more) = (
                protected.map(|pod| self.charge(pod.size, pod.node, index)).sum::<i64>(),
                self.asked(ask, nodes, index),
            );
            more == 0 || used + more <= self.tree.queues[ask.queue].quotas[index].deserved
        };
        self.pods[ask.pods[0]].is_preemptible
            || ask.queue == ROOT
            || self.dimensions().filter(|index| self.tree.is_shared(*index)).all(is_within)
    }

    /// The dimensions in which the pods would lack room or quota on these nodes if nobody more were evicted.
    pub(super) fn lacking(&self, ask: &Ask, nodes: &[usize]) -> Vec<usize> {
        let view = View::Without(&[]);
        let mut free = self.free(ask, view, Holds::Ignored);
        for (pod, node) in ask.pods.iter().zip(nodes) {
            (0..RESOURCES.len()).for_each(|resource| free[*node][resource] -= self.pods[*pod].size[resource]);
        }
        let lacks = |index: &usize| {
            nodes.iter().any(|node| self.charge(free[*node], Some(*node), *index) < 0)
                || !self.is_within_limits(ask, view, Holds::Kept, nodes, *index)
        };
        self.dimensions().filter(lacks).collect()
    }
}
