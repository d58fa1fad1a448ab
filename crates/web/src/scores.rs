//! Stacked bars that show how each candidate's total is made up.

use berth_proto::v1::{Candidate, NodeVerdict};
use maud::{Markup, html};

use crate::chart::colour;
use crate::link;
use crate::table::Kind::{Name, Number, Picture};
use crate::table::{row, table};
use crate::widgets::{badge, legend, length, percent};

/// A segment narrower than this, in percent, has no room for its number.
const LABELLED_FROM: f64 = 8.0;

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
    let colour = |plugin| colour(plugins.iter().position(|known| *known == plugin).unwrap_or(0));
    let scaled = |score| length(percent(score, best));
    let rows = candidates.iter().map(|candidate| {
        let stack = html! {
            svg.stack role="img" aria-label="Weighted scores" {
                @for (plugin, start, score) in candidate.segments() {
                    rect class=(colour(plugin)) x=(scaled(start)) width=(scaled(score)) height="100%" rx="3" {
                        title { (plugin) ": " (score) }
                    }
                    @if percent(score, best) >= LABELLED_FROM { text x=(scaled(start + score / 2)) y="15" { (score) } }
                }
            }
        };
        let lost_by = html! {
            @if candidate.node == chosen { (badge("good", "chosen")) }
            @else if candidate.total == best { span.muted title="Fewer pods win, then the lower name" { "lost the tie" } }
            @else { "lost by " (best - candidate.total) }
        };
        row![
            html! { a href=(link::why_not_url(decision_id, candidate.node)) { (candidate.node) } },
            stack,
            candidate.total,
            lost_by
        ]
    });
    html! {
        (table([("Node", Name), ("Weighted scores", Picture), ("Total", Number), ("Result", Number)], rows, ""))
        (legend(plugins.iter().map(|plugin| (colour(plugin), plugin))))
    }
}

/// Each plugin's arithmetic for one node, beside what the best node got.
pub(crate) fn breakdown(verdict: &NodeVerdict, best: &NodeVerdict) -> Markup {
    let of_best = |plugin: &str| best.scores.iter().find(|score| score.plugin == plugin).map_or(0, |it| it.weighted);
    let rows = verdict.scores.iter().map(|score| {
        let gap = score.weighted - of_best(&score.plugin);
        let gap = html! { span.bad[gap < 0].good[gap > 0].muted[gap == 0] { @if gap == 0 { "same" } @else { (format!("{gap:+}")) } } };
        row![score.plugin, score.raw, score.normalized, format!("×{}", score.weight), score.weighted, gap]
    });
    let columns = [
        ("Plugin", Name),
        ("Raw", Number),
        ("Normalised", Number),
        ("Weight", Number),
        ("Weighted", Number),
        ("Against the best", Number),
    ];
    table(columns, rows, "")
}
