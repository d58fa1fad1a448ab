//! Whether a recomputed decision is the recorded one.

use berth_engine::Decision;

/// Compares everything but wording, which any version may change without deciding differently.
pub(crate) fn agree(recorded: &Decision, recomputed: &Decision) -> bool {
    let Decision {
        message: _,
        verdicts: _,
        rejections: _,
        // They tell of the pod, and decide nothing.
        terms: _,
        id,
        outcome,
        reason,
        pod,
        uid,
        group,
        node,
        victims,
        preemptor,
        candidates,
        feasible_nodes,
        expires,
        allocations,
        phase,
    } = recorded;
    let other = recomputed;
    (id, outcome, reason, phase) == (&other.id, &other.outcome, &other.reason, &other.phase)
        && (pod, uid, group, node) == (&other.pod, &other.uid, &other.group, &other.node)
        && (victims, preemptor, expires) == (&other.victims, &other.preemptor, &other.expires)
        && (candidates, feasible_nodes, allocations) == (&other.candidates, &other.feasible_nodes, &other.allocations)
        && rejected_counts(recorded) == rejected_counts(recomputed)
}

/// Sorted, because the reasons that go with them, and so their order, are wording.
fn rejected_counts(decision: &Decision) -> Vec<u32> {
    let mut counts: Vec<_> = decision.rejections.iter().map(|(_, count)| *count).collect();
    counts.sort_unstable();
    counts
}
