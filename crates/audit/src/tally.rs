use berth_engine::{Decision, Time};
use berth_proto::v1::{ReplayDifference, ReplayReport};
use berth_wire as wire;

/// How many differences a report lists.
const EXAMPLES: usize = 100;

/// A replay's report so far.
pub(crate) struct Tally {
    cluster: String,
    pub(crate) report: ReplayReport,
}

impl Tally {
    pub(crate) fn new(cluster: &str, warnings: Vec<String>) -> Self {
        Self { cluster: cluster.into(), report: ReplayReport { warnings, ..Default::default() } }
    }

    pub(crate) fn same(&mut self) {
        self.report.decisions += 1;
        self.report.reproduced += 1;
    }

    pub(crate) fn different(&mut self, recorded: Option<(&Decision, Time)>, replayed: Option<(&Decision, Time)>) {
        self.report.decisions += u64::from(recorded.is_some());
        self.report.different += 1;
        if self.report.differences.len() < EXAMPLES {
            let message = |(decision, time)| wire::decision(&self.cluster, decision, Some(time));
            // A replayed decision was never recorded, so it has no id.
            let replayed = replayed.map(message).map(|it| berth_proto::v1::Decision { id: String::new(), ..it });
            self.report.differences.push(ReplayDifference { recorded: recorded.map(message), replayed });
        }
    }

    pub(crate) fn warn(&mut self, warning: String) {
        const MOST: usize = 20;
        if self.report.warnings.len() < MOST && !self.report.warnings.contains(&warning) {
            self.report.warnings.push(warning);
        }
    }
}
