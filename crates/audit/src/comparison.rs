//! Says what a node lost by.

use std::cmp::{Ordering, Reverse};

use berth_engine::{Decision, NodeVerdict, Outcome, PluginScore, Verdict};

/// The verdicts of the winner and of `node`, and a sentence that compares them. `nodes` is best first.
pub(crate) fn with_winner<'a>(
    decision: &Decision,
    nodes: &'a [NodeVerdict],
    node: &str,
) -> (Vec<&'a NodeVerdict>, String) {
    let find = |name: &str| nodes.iter().find(|verdict| verdict.node == name);
    let winner = decision.node.as_deref().and_then(find);
    let Some(asked) = find(node) else {
        return (winner.into_iter().collect(), format!("{node} was not in the cluster at that time."));
    };
    let shown = winner.filter(|winner| winner.node != node).into_iter().chain([asked]).collect();
    (shown, sentence(decision, winner, asked))
}

fn sentence(decision: &Decision, winner: Option<&NodeVerdict>, asked: &NodeVerdict) -> String {
    let node = &asked.node;
    let is_winner = winner.is_some_and(|winner| winner.node == *node);
    match (&asked.verdict, winner.map(|winner| (winner, &winner.verdict))) {
        (Verdict::Rejected { filter, reason, detail }, _) => {
            let why = if detail.is_empty() { reason } else { detail };
            if is_winner && decision.outcome == Outcome::Nominated {
                format!("{node} was chosen for preemption. Until its victims leave, {filter} rejects it: {why}.")
            } else {
                format!("{node} was rejected by {filter}: {why}.")
            }
        }
        (Verdict::Scored { total, .. }, _) if is_winner => format!("{node} was chosen, with {}.", points(*total)),
        (Verdict::Scored { total, scores }, Some((winner, Verdict::Scored { total: best, scores: best_scores }))) => {
            let rival = &winner.node;
            match total.cmp(best) {
                Ordering::Less => {
                    let (margin, gaps) = (points(best - total), gaps(scores, best_scores));
                    format!("{node} lost to {rival} by {margin}, {total} to {best}: {gaps}.")
                }
                Ordering::Equal if asked.pods > winner.pods => {
                    format!(
                        "{node} tied with {rival} at {total}, and held more pods: {} to {}.",
                        asked.pods, winner.pods
                    )
                }
                Ordering::Equal if asked.pods == winner.pods && node > rival => {
                    format!("{node} tied with {rival} at {total} and held as many pods, so the lower name won.")
                }
                _ => format!("{node} scored {total} to {best}, but the job as a whole needed the pod on {rival}."),
            }
        }
        (Verdict::Scored { .. }, _) => format!("{node} passed every filter, but: {}", decision.message),
    }
}

fn points(count: i64) -> String {
    if count == 1 { "1 point".into() } else { format!("{count} points") }
}

/// The plugins that scored the two differently, the largest deficit first.
fn gaps(scores: &[PluginScore], best: &[PluginScore]) -> String {
    let deficit = |score: &PluginScore| {
        best.iter().find(|other| other.plugin == score.plugin).map_or(0, |other| other.weighted) - score.weighted
    };
    let mut gaps: Vec<_> = scores.iter().map(|score| (score.plugin, deficit(score))).filter(|gap| gap.1 != 0).collect();
    gaps.sort_by_key(|(_, deficit)| Reverse(*deficit));
    let describe = |(plugin, deficit): (&str, i64)| {
        format!("{} {} on {plugin}", deficit.abs(), if deficit > 0 { "behind" } else { "ahead" })
    };
    gaps.into_iter().map(describe).collect::<Vec<_>>().join(", ")
}
