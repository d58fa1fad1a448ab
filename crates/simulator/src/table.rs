//! Results as text, for the terminal and the report alike.

use std::collections::BTreeSet;

use crate::Results;
use crate::results::{Breakdown, Figures};
use crate::units::{Unit, duration, rounded};

/// How many jobs that never started are named for each run.
const MOST_NAMED: usize = 10;
pub(crate) const TOTAL: &str = "(total)";
pub(crate) const DIFFERENCE: &str = "difference";

impl Results {
    pub fn header(&self) -> Vec<String> {
        let waits = ["Mean wait", "Median", "P95", "Longest"];
        let fixed =
            ["Queue", "Run", "Jobs", "Never started"].into_iter().chain(waits).chain(["Utilisation", "Evictions"]);
        fixed.map(String::from).chain([format!("Lost {}-hours", Unit::of(&self.resource).name)]).collect()
    }

    /// For each queue and then in total, a row for each run and one for their difference. A column that has nothing
    /// to say is empty in every row.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let runs = self.runs().map(|(name, summary)| (name, &summary.figures));
        let runs: Vec<(&str, &Breakdown)> = runs.chain(self.difference.iter().map(|it| (DIFFERENCE, it))).collect();
        let queues: BTreeSet<_> = runs.iter().flat_map(|(_, run)| run.queues.keys()).collect();
        let mut rows = Vec::new();
        for queue in queues {
            rows.extend(runs.iter().filter_map(|(name, run)| Some(self.row(queue, name, run.queues.get(queue)?))));
        }
        rows.extend(runs.iter().map(|(name, run)| self.row(TOTAL, name, &run.total)));
        rows
    }

    fn row(&self, queue: &str, run: &str, figures: &Figures) -> Vec<String> {
        let resource = &figures.resources[&self.resource];
        let waits = figures.wait_seconds.map(|it| [it.mean, it.median, it.p95, it.longest].map(duration));
        let never_started = if self.all_started() { String::new() } else { figures.never_started.to_string() };
        let numbers = [figures.jobs.to_string(), never_started].into_iter().chain(waits.unwrap_or_default()).chain([
            format!("{:.1}%", rounded(resource.utilisation_percent, 1)),
            figures.evictions.to_string(),
            format!("{:.1}", rounded(resource.lost_hours, 1)),
        ]);
        let is_positive = |text: &str| !text.starts_with('-') && text.contains(|digit| matches!(digit, '1'..='9'));
        let signed = |text: String| if run == DIFFERENCE && is_positive(&text) { format!("+{text}") } else { text };
        [queue.into(), run.into()].into_iter().chain(numbers.map(signed)).collect()
    }

    /// The sentences that go below the table.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (name, run) in self.runs() {
            let prefix = if name.is_empty() { String::new() } else { format!("{name}: ") };
            let (resource, span) = (&self.resource, duration(run.figures.span_seconds));
            let capacity = run.figures.capacity[resource];
            let unit = if Unit::of(resource).name == "GiB" { " GiB of" } else { "" };
            notes.push(format!("{prefix}Utilisation is of {capacity}{unit} {resource} over {span}."));
            let named = run.never_started.iter().take(MOST_NAMED);
            notes.extend(named.map(|it| format!("{prefix}Job {} never started: {}", it.job, it.message)));
            if let more @ 1.. = run.never_started.len().saturating_sub(MOST_NAMED) {
                notes.push(format!("{prefix}{more} more never started. The JSON and the event log list them all."));
            }
        }
        notes
    }
}
