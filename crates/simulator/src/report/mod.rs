//! The report: one page that needs no script and no other file.

mod charts;
mod plot;

use charts::Charts;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plot::Plot;

use crate::table::{DIFFERENCE, TOTAL};
use crate::units::Unit;
use crate::usage::Usage;
use crate::{Results, Run};

/// How many queues get a plot of their own.
const MOST_QUEUE_PLOTS: usize = 48;

/// `inputs` says what was simulated: a label and a text for each line.
pub fn report(baseline: &Run, alternative: Option<&Run>, inputs: &[(&str, String)]) -> String {
    let results = Results::new(baseline, alternative);
    let usages: Vec<_> = [baseline].into_iter().chain(alternative).map(Usage::of).collect();
    let page = Page { charts: Charts::new(Unit::of(&results.resource), &usages), results: &results, usages: &usages };
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Berth simulation of " (baseline.jobs.file) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "Berth simulation" }
                dl { @for (label, text) in inputs { dt { (label) } dd { (text) } } }
                (page.table())
                (page.cluster_plots())
                (page.queue_plots())
            }
        }
    };
    markup.into_string()
}

struct Page<'a> {
    results: &'a Results,
    /// One for each run.
    usages: &'a [Usage<'a>],
    charts: Charts<'a>,
}

impl Page<'_> {
    fn table(&self) -> Markup {
        let (header, mut rows) = (self.results.header(), self.results.rows());
        rows.sort_by_key(|row| row[0] != TOTAL);
        let shown: Vec<_> =
            (1..header.len()).filter(|column| rows.iter().any(|row| !row[*column].is_empty())).collect();
        html! {
            .scroll tabindex="0" { table {
                thead { tr { th { (header[0]) } @for column in &shown { th { (header[*column]) } } } }
                @for queue in rows.chunk_by(|a, b| a[0] == b[0]) {
                    tbody.total[queue[0][0] == TOTAL] {
                        @for (index, row) in queue.iter().enumerate() {
                            tr.difference[row[1] == DIFFERENCE] {
                                @if index == 0 { th scope="rowgroup" rowspan=(queue.len()) { (row[0]) } }
                                @for column in &shown { td { (row[*column]) } }
                            }
                        }
                    }
                }
            } }
            @for note in self.results.notes() { p.note { (note) } }
        }
    }

    fn cluster_plots(&self) -> Markup {
        let (charts, resource) = (&self.charts, &self.results.resource);
        let runs = self.usages.iter().zip(self.results.runs());
        let in_use = runs.map(|(usage, (_, run))| charts.use_over_time(usage, run.figures.capacity[resource]));
        let each = |plot: fn(&Charts, &Usage) -> Plot| self.usages.iter().map(|usage| plot(charts, usage)).collect();
        let sections = [
            ("Use over time", format!("What running jobs have of {resource}."), in_use.collect()),
            (
                "Waiting work",
                format!("What waiting jobs request of {resource}."),
                each(|it, run| it.waiting_over_time(run)),
            ),
            (
                "Waits",
                "How many jobs waited how long, counting waits after evictions.".into(),
                each(|it, run| it.waits(run)),
            ),
            (
                "Evictions",
                "How many jobs were evicted, by the victim's queue.".into(),
                each(|it, run| it.evictions(run)),
            ),
        ];
        html! {
            @for (title, text, plots) in sections {
                section {
                    h2 { (title) }
                    p.note { (text) }
                    ul.legend { @for (name, colour) in charts.legend() {
                        li { span style={ "background:" (colour) } {} (name) }
                    } }
                    (self.side_by_side(title, plots))
                }
            }
        }
    }

    fn queue_plots(&self) -> Markup {
        let mut queues: Vec<_> = self.charts.queues.iter().take(MOST_QUEUE_PLOTS).collect();
        queues.sort();
        html! {
            h2 { "Use by queue" }
            p.note {
                "Above the dashed line, a queue borrows."
                @if queues.len() < self.charts.queues.len() { " Only the " (queues.len()) " busiest are shown." }
            }
            .queues.columns[self.usages.len() == 1] { @for name in queues {
                section {
                    h3 { (name) }
                    (self.side_by_side(name, self.usages.iter().map(|run| self.charts.use_of_queue(run, name)).collect()))
                }
            } }
        }
    }

    /// A plot for each run, on one scale.
    fn side_by_side(&self, title: &str, plots: Vec<Plot>) -> Markup {
        let highest = plots.iter().map(Plot::highest).fold(0.0, f64::max);
        html! {
            @if highest == 0.0 {
                p { "None." }
            } @else {
                .columns { @for (plot, (run, _)) in plots.iter().zip(self.results.runs()) {
                    figure {
                        @if !run.is_empty() { figcaption { (run) } }
                        (plot.draw(format!("{title} {run}").trim_end(), highest))
                    }
                } }
            }
        }
    }
}
