//! What happened in a simulation.

use std::io::{self, Write};

use berth_engine::{Name, Resources};
use serde::Serialize;

use crate::{Jobs, Scenario, Seconds};

#[derive(Debug)]
pub struct Run<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) jobs: &'a Jobs,
    /// What the cluster's own pods leave free on its schedulable nodes.
    pub(crate) capacity: Resources,
    /// The queue of each job, if it is in one.
    pub(crate) queues: Vec<Option<Name>>,
    /// In order.
    pub(crate) events: Vec<Event>,
}

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) time: Seconds,
    /// A position in [`Jobs::list`].
    pub(crate) job: usize,
    pub(crate) kind: EventKind,
}

#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub(crate) enum EventKind {
    /// It has just been submitted, and must wait.
    Estimated {
        start: Option<Seconds>,
        kind: &'static str,
        #[serde(rename = "waitsFor")]
        waits_for: Vec<Name>,
    },
    Started {
        nodes: Vec<Name>,
    },
    /// The victim has left, and waits again.
    Evicted {
        #[serde(flatten)]
        eviction: Eviction,
        /// The run time since its last checkpoint.
        lost: Seconds,
    },
    Finished,
    /// It still waits at the end of the run.
    Unschedulable {
        reason: String,
        message: Name,
    },
}

#[derive(Debug, Serialize)]
pub(crate) struct Eviction {
    /// The job that gets the room.
    pub(crate) by: Name,
    pub(crate) reason: String,
    pub(crate) message: Name,
}

impl Run<'_> {
    /// Writes one JSON object a line.
    pub fn write_events(&self, out: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            time: Seconds,
            job: &'a str,
            #[serde(flatten)]
            kind: &'a EventKind,
        }
        let mut out = io::BufWriter::new(out);
        for Event { time, job, kind } in &self.events {
            serde_json::to_writer(&mut out, &Line { time: *time, job: &self.jobs.list[*job].name, kind })?;
            out.write_all(b"\n")?;
        }
        out.flush()
    }
}
