//! Stacked bars that show how each candidate's total is made up.

use berth_proto::v1::{Candidate, NodeVerdict};
use maud::{Markup, html};

use crate::link;
use crate::widgets::{badge, percent};

/// How many `.pN` colours the style sheet has.
const COLOURS: usize = 10;
/// A segment narrower than this, in percent, has no room for its number.
const LABELLED_FROM: f64 = 4.5;

pub(crate) struct Scored<'a> {
    node: &'a str,
    total: i64,
    weighted: Vec<(&'a str, i64)>,
}

impl<'a> From<&'a Candidate> for Scored<'a> {
    fn from(candidate: &'a Candidate) -> Self {
        let weighted = candidate.scores.iter().map(|(plugin, score)| (plugin.as_str(), *score)).collect();
        Self { node: &candidate.node, total: candidate.total, weighted }
    }
}

impl<'a> From<&'a NodeVerdict> for Scored<'a> {
    fn from(verdict: &'a NodeVerdict) -> Self {
        let weighted = verdict.scores.iter().map(|score| (score.plugin.as_str(), score.weighted)).collect();
        Self { node: &verdict.node, total: verdict.total, weighted }
    }
}

impl Scored<'_> {
    /// Each plugin that adds to the total, with its start and its score.
    fn segments(&self) -> impl Iterator<Item = (&str, i64, i64)> {
        self.weighted.iter().filter(|(_, score)| *score > 0).scan(0, |end, &(plugin, score)| {
            *end += score;
            Some((plugin, *end - score, score))
        })
    }
}

/// `candidates` are best first. Each node links to what it lost by.
pub(crate) fn chart(decision_id: &str, chosen: &str, candidates: &[Scored]) -> Markup {
    let best = candidates.iter().map(|candidate| candidate.total).max().unwrap_or(0);
    let mut plugins = Vec::new();
    for (plugin, ..) in candidates.iter().flat_map(Scored::segments) {
        if !plugins.contains(&plugin) {
            plugins.push(plugin);
        }
    }
    let colour = |plugin| format!("p{}", plugins.iter().position(|known| *known == plugin).unwrap_or(0) % COLOURS);
    let scaled = |score| format!("{:.2}%", percent(score, best));
    html! {
        table {
            tr { th { "Node" } th { "Weighted scores" } th.number { "Total" } th.number { "Lost by" } }
            @for candidate in candidates {
                tr.marked[candidate.node == chosen] {
                    td { a href=(link::why_not_url(decision_id, candidate.node)) { (candidate.node) } }
                    td.wide { svg.stack {
                        @for (plugin, start, score) in candidate.segments() {
                            rect class=(colour(plugin)) x=(scaled(start)) width=(scaled(score)) height="100%" rx="3" {
                                title { (plugin) ": " (score) }
                            }
                            @if percent(score, best) >= LABELLED_FROM {
                                text x=(scaled(start + score / 2)) y="15" { (score) }
                            }
                        }
                    } }
                    td.number { (candidate.total) }
                    td.number {
                        @if candidate.node == chosen { (badge("good", "chosen")) }
                        @else if candidate.total == best {
                            span.muted title="Fewer pods win, then the lower name" { "tie-break" }
                        }
                        @else { (best - candidate.total) }
                    }
                }
            }
        }
        p.legend { @for plugin in &plugins { span { i class=(colour(plugin)) {} (plugin) } } }
    }
}

/// Each plugin's arithmetic for one node, beside what the best node got.
pub(crate) fn breakdown(verdict: &NodeVerdict, best: &NodeVerdict) -> Markup {
    let of_best = |plugin: &str| best.scores.iter().find(|score| score.plugin == plugin).map_or(0, |it| it.weighted);
    html! {
        table {
            tr {
                th { "Plugin" }
                @for heading in ["Raw", "Normalised", "Weight", "Weighted"] { th.number { (heading) } }
                @if verdict.node != best.node { th.number { "Against " (best.node) } }
            }
            @for score in &verdict.scores {
                @let gap = score.weighted - of_best(&score.plugin);
                tr {
                    td { (score.plugin) }
                    td.number { (score.raw) }
                    td.number { (score.normalized) }
                    td.number { "×" (score.weight) }
                    td.number { (score.weighted) }
                    @if verdict.node != best.node {
                        td.number.bad[gap < 0].good[gap > 0].muted[gap == 0] {
                            @if gap == 0 { "same" } @else { (format!("{gap:+}")) }
                        }
                    }
                }
            }
        }
    }
}
