//! How far each queue is above its share, and what the shares come to.

use crate::model::{Dimensions, Ledger, Model, Origin, PodId, QueueId, ROOT, billionths, saturate};
use crate::{QueueOrder, QueuePolicy, Resources};

/// What a queue borrows for its weight, in the dimension where that is most. Below what it deserves, this is the
/// negative fraction that it lacks. `more` is counted as used.
fn level(model: &Model, queue: QueueId, among: Dimensions, more: &Resources) -> i64 {
    let (tree, node) = (&model.tree, &model.tree[queue]);
    let in_dimension = |index: usize| {
        let account = &node.accounts[index];
        let of_queues = |child: &QueueId| tree[*child].accounts[index].by(Ledger::Lasting).used;
        let not_own: i128 = if queue == ROOT { node.children.iter().map(of_queues).sum() } else { 0 };
        let borrowed = account.borrowed() - not_own + tree.amount(more, index);
        if borrowed < 0 {
            return Some(billionths(borrowed, account.deserved).unwrap_or(0));
        }
        // Never 0, so that weights also decide between queues that are only about to borrow.
        let part = billionths(borrowed, tree.dimensions[index].capacity)?.max(1);
        Some(
            part.saturating_mul(1_000_000).checked_div(node.weight.into()).unwrap_or(part.saturating_add(i64::MAX / 2)),
        )
    };
    among.iter().filter_map(in_dimension).max().unwrap_or(0)
}

/// By parent and dimension: what its children borrow, the weight of those that do, and the step in which it is divided.
pub(crate) type Borrowings = foldhash::HashMap<(QueueId, usize), (i128, i128, i128)>;

/// How far a queue is above its share, in billionths of the cluster, in the dimension where that is furthest. Its share
/// is what it deserves, and its part by weight of all that it and its siblings borrow.
pub(crate) fn above_share(model: &Model, queue: QueueId, among: Dimensions, known: &mut Borrowings) -> i64 {
    let (tree, node) = (&model.tree, &model.tree[queue]);
    let in_dimension = |index: usize| {
        let (borrowed, weights, step) = *known.entry((node.parent, index)).or_insert_with(|| {
            let siblings =
                tree[node.parent].children.iter().map(|id| (tree[*id].accounts[index].borrowed(), tree[*id].weight));
            let borrowers = siblings.filter(|(borrowed, _)| *borrowed > 0);
            let step = tree.dimensions[index].step(borrowers.clone().map(|(borrowed, _)| borrowed));
            borrowers.fold((0, 0, step), |sum, it| (sum.0 + it.0, sum.1 + i128::from(it.1), step))
        });
        let part = (borrowed * i128::from(node.weight)).checked_div(weights).unwrap_or(0) / step * step;
        billionths(node.accounts[index].borrowed() - part, tree.dimensions[index].capacity)
    };
    among.iter().filter_map(in_dimension).max().unwrap_or(0)
}

/// Orders lines: the level of each queue from the top down to the pod's own. Empty where only priority and age count.
/// `held` gives what to count as used by a queue besides its pods.
pub(crate) fn levels(model: &Model, policy: &QueuePolicy, pod: PodId, held: impl Fn(QueueId) -> Resources) -> Vec<i64> {
    let (tree, queue, template) = (&model.tree, model.pods[pod].membership.queue, model.template(pod));
    if policy.order == QueueOrder::FairShare && !matches!(tree[queue].origin, Origin::Queue(_)) {
        let usage = model.usage(&template.namespace).iter().map(|(resource, used)| (resource, *used));
        return vec![model.dominant_share(usage).saturating_mul(1000)];
    }
    if !tree.has_queues() {
        return Vec::new();
    }
    // Where GPUs are what is shared out, the CPU that comes with them must not decide.
    let shared = Some(tree.wanted_by(template, tree.shared)).filter(|it| !it.is_empty());
    let among = shared.unwrap_or_else(|| tree.wanted_by(template, tree.unlabelled));
    let path = tree.path(queue).take(tree[queue].depth.max(1));
    let mut levels: Vec<_> = path.map(|above| level(model, above, among, &held(above))).collect();
    levels.reverse();
    levels
}

pub(crate) fn describe_use(model: &Model, queue: QueueId, index: usize) -> String {
    let (queue, dimension) = (&model.tree[queue], &model.tree.dimensions[index]);
    let (used, deserved) = (queue.accounts[index].by(Ledger::Lasting).used, queue.accounts[index].deserved);
    format!("{queue} uses {} and deserves {}", dimension.describe(used), dimension.format(deserved))
}

/// Each queue's share of one dimension, given what each wants with the queues below it.
pub(crate) fn divide(model: &Model, dimension: usize, wanted: &[i128]) -> Vec<i128> {
    let tree = &model.tree;
    // What a queue could use is less than it wants where a limit below it binds.
    let mut usable = wanted.to_vec();
    for id in tree.ids().skip(1).rev() {
        let account = &tree[id].accounts[dimension];
        usable[id] = usable[id].min(account.limit.unwrap_or(i128::MAX)).max(account.reserved);
        usable[tree[id].parent] += usable[id] - wanted[id];
    }

    let fill = |total: i128, claims: Vec<(i128, i128)>| {
        let step = tree.dimensions[dimension].step(claims.iter().map(|(most, _)| *most).chain([total]));
        let claims = claims.into_iter().map(|(most, weight)| (most / step, weight)).collect();
        fill(total / step, claims).into_iter().map(|part| part * step).collect::<Vec<_>>()
    };
    let mut shares = vec![0; usable.len()];
    shares[ROOT] = tree.dimensions[dimension].capacity;
    for parent in tree.ids() {
        let children = &tree[parent].children;
        let own = usable[parent] - children.iter().map(|child| usable[*child]).sum::<i128>();
        let deserved = |child: QueueId| tree[child].accounts[dimension].deserved.min(usable[child]);
        let owed = fill(shares[parent], children.iter().map(|child| (deserved(*child), deserved(*child))).collect());
        let mut claims: Vec<_> = children
            .iter()
            .zip(&owed)
            .map(|(child, owed)| (usable[*child] - owed, tree[*child].weight.into()))
            .collect();
        claims.push((own.max(0), crate::Queue::DEFAULT_WEIGHT_MILLIS.into()));
        let spare = fill(shares[parent] - owed.iter().sum::<i128>(), claims);
        children.iter().zip(owed).zip(spare).for_each(|((child, owed), spare)| shares[*child] = owed + spare);
    }
    shares
}

/// Divides `total` by weight among claims of (most, weight). A weight of 0 gets only what the others leave.
fn fill(mut total: i128, claims: Vec<(i128, i128)>) -> Vec<i128> {
    let claims: Vec<_> =
        claims.into_iter().map(|(most, weight)| (i128::from(saturate(most)), i128::from(saturate(weight)))).collect();
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by_key(|index| billionths(claims[*index].0, claims[*index].1).unwrap_or(i64::MAX));
    let (mut weights, mut parts) = (claims.iter().map(|(_, weight)| weight).sum::<i128>(), vec![0; claims.len()]);
    for index in order {
        let (most, weight) = claims[index];
        parts[index] = total.saturating_mul(weight).checked_div(weights).unwrap_or(total).min(most);
        total -= parts[index];
        weights -= weight;
    }
    parts
}
