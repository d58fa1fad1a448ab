//! Writes the runs that events begin and end.

use std::collections::HashMap;

use berth_engine::{Ending, Key, Name, RunEvent, RunStart, RunTerms, Time, unit_of};
use serde_json::json;

use super::accounts::Accounts;
use crate::connection::Session;
use crate::error::Result;
use crate::format::{Json, key_text};
use crate::types::column;

const ROWS_AT_ONCE: usize = 5_000;
const MICROS: i64 = 1_000_000;

const ENDINGS: [(Ending, &str); 6] = [
    (Ending::Finished, "finished"),
    (Ending::Evicted, "evicted"),
    (Ending::Cancelled, "cancelled"),
    (Ending::NodeLost, "node_lost"),
    (Ending::Lapsed, "lapsed"),
    (Ending::Continued, "continued"),
];

const END: &str = "
    UPDATE berth.run_rows r SET ended = greatest(e.ended, r.started), ending = e.ending, lost = e.lost
    FROM unnest($2::text[], $3::bigint[], $4::text[], $5::bigint[]) AS e (pod, ended, ending, lost)
    WHERE r.cluster = $1 AND r.pod = e.pod AND r.ended IS NULL";

/// `$2` has what runs share, and `$3` says which of those each run has.
const BEGIN: &str = "
    INSERT INTO berth.run_rows (cluster, submitted, waited, started, ended, lost, continues, ending, pod, pod_group, node,
        labels, accounts, resources, amounts, terms)
    SELECT $1, submitted, waited, started, ended, lost, continues, ending, pod, pod_group, node,
        labels, accounts, resources, amounts, terms
    FROM unnest($3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bigint[], $9::boolean[],
        $10::text[], $11::text[], $12::text[], $13::text[])
        AS run (kind, submitted, waited, started, ended, lost, continues, ending, pod, pod_group, node)
    JOIN json_to_recordset($2::text::json)
        AS kind (kind bigint, labels text[], accounts bigint[], resources text[], amounts numeric[], terms text)
    USING (kind)";

/// Every run stops at the time before the step, and goes on at the time after it.
const SKIP: &str = "
    WITH stopped AS (
        UPDATE berth.run_rows SET ended = greatest($2, started), ending = 'continued'
        WHERE cluster = $1 AND ended IS NULL RETURNING *
    )
    INSERT INTO berth.run_rows (cluster, submitted, waited, started, lost, continues, pod, pod_group, node, labels,
        accounts, resources, amounts, terms)
    SELECT cluster, submitted, 0, $3, 0, true, pod, pod_group, node, labels, accounts, resources, amounts, terms
    FROM stopped";

/// What was counted after the time that it is now counts for nothing.
const BRING_BACK: &str = "
    WITH ledger AS (UPDATE berth.ledgers SET counted_until = least(counted_until, $2) WHERE cluster = $1)
    UPDATE berth.run_rows SET submitted = least(submitted, $2), waited = greatest(waited - greatest(started - $2, 0), 0),
        started = least(started, $2), lost = least(lost, greatest($2 - started, 0)),
        ended = CASE WHEN ended IS NOT NULL THEN least(ended, $2) END
    WHERE cluster = $1 AND (started > $2 OR ended > $2)";

pub(super) fn ending_named(name: &str) -> Option<Ending> {
    ENDINGS.iter().find(|(_, other)| *other == name).map(|(ending, _)| *ending)
}

#[derive(Clone, Copy)]
struct End {
    time: i64,
    ending: &'static str,
    lost: i64,
}

struct NewRun<'a> {
    terms: &'a RunTerms,
    start: &'a RunStart,
    started: i64,
    end: Option<End>,
}

/// What lies between two steps of the clock. A run that both begins and ends there is written once.
#[derive(Default)]
struct Stretch<'a> {
    /// Of runs that are stored.
    ends: Vec<(String, End)>,
    runs: Vec<NewRun<'a>>,
    under_way: HashMap<&'a Key, usize>,
}

pub(super) async fn write(session: &mut Session, cluster: i64, events: &[(Time, RunEvent)]) -> Result<()> {
    let mut stretch = Stretch::default();
    for (Time(time), event) in events {
        match event {
            RunEvent::Began(terms, starts) => starts.iter().for_each(|start| stretch.begin(*time, terms, start)),
            RunEvent::Ended(pod, ending, lost_seconds) => {
                let ending = ENDINGS.iter().find(|(other, _)| other == ending).map_or("", |(_, name)| name);
                stretch.end(pod, End { time: *time, ending, lost: lost_seconds.cast_signed().saturating_mul(MICROS) });
            }
            RunEvent::ClockSetForward { from } => {
                std::mem::take(&mut stretch).write(session, cluster).await?;
                session.fetch(sqlx::query(SKIP).bind(cluster).bind(from.0).bind(time)).await?;
            }
            RunEvent::ClockSetBack => {
                std::mem::take(&mut stretch).write(session, cluster).await?;
                session.fetch(sqlx::query(BRING_BACK).bind(cluster).bind(time)).await?;
            }
        }
    }
    stretch.write(session, cluster).await
}

impl<'a> Stretch<'a> {
    fn begin(&mut self, started: i64, terms: &'a RunTerms, start: &'a RunStart) {
        self.under_way.insert(&start.pod, self.runs.len());
        self.runs.push(NewRun { terms, start, started, end: None });
    }

    fn end(&mut self, pod: &Key, end: End) {
        match self.under_way.remove(pod) {
            Some(index) => self.runs[index].end = Some(end),
            None => self.ends.push((key_text(pod), end)),
        }
    }

    async fn write(self, session: &mut Session, cluster: i64) -> Result<()> {
        for ends in self.ends.chunks(ROWS_AT_ONCE) {
            let query = sqlx::query(END)
                .bind(cluster)
                .bind(column(ends, |(pod, _)| pod.as_str()))
                .bind(column(ends, |(_, end)| end.time))
                .bind(column(ends, |(_, end)| end.ending))
                .bind(column(ends, |(_, end)| end.lost));
            session.fetch(query).await?;
        }
        for runs in self.runs.chunks(ROWS_AT_ONCE) {
            insert(session, cluster, runs).await?;
        }
        Ok(())
    }
}

async fn insert(session: &mut Session, cluster: i64, runs: &[NewRun<'_>]) -> Result<()> {
    let is_alike = |a: &NewRun, b: &NewRun| a.terms == b.terms && a.start.pod.namespace == b.start.pod.namespace;
    let alike: Vec<_> = runs.chunk_by(is_alike).collect();
    let mut accounts = Accounts::open(session, cluster, &column(&alike, |runs| runs[0].terms)).await?;
    let kinds: Vec<_> = alike.iter().zip(0_i64..).map(|(runs, kind)| shared(kind, &runs[0], &mut accounts)).collect();
    accounts.save(session).await?;

    let submitted = |run: &NewRun| run.start.submitted.map_or(run.started, |time| time.0.clamp(0, run.started));
    let waited =
        |run: &NewRun| run.started - run.start.requeued.map_or(0, |time| time.0).clamp(submitted(run), run.started);
    let query = sqlx::query(BEGIN)
        .bind(cluster)
        .bind(serde_json::Value::from(kinds).to_string())
        .bind(alike.iter().zip(0_i64..).flat_map(|(runs, kind)| runs.iter().map(move |_| kind)).collect::<Vec<_>>())
        .bind(column(runs, submitted))
        .bind(column(runs, |run| if run.start.continues { 0 } else { waited(run) }))
        .bind(column(runs, |run| run.started))
        .bind(column(runs, |run| run.end.map(|end| end.time)))
        .bind(column(runs, |run| run.end.map_or(0, |end| end.lost)))
        .bind(column(runs, |run| run.start.continues))
        .bind(column(runs, |run| run.end.map(|end| end.ending)))
        .bind(column(runs, |run| key_text(&run.start.pod)))
        .bind(column(runs, |run| run.start.group.as_ref().map(|group| key_text(&run.start.pod.sibling(group)))))
        .bind(column(runs, |run| run.start.node.as_str()));
    session.fetch(query).await.map(drop)
}

/// The columns that alike runs have in common.
fn shared(kind: i64, NewRun { terms, start, .. }: &NewRun, accounts: &mut Accounts) -> serde_json::Value {
    let (labels, accounts) = accounts.of(&start.pod.namespace, terms);
    let requests = terms.requests.iter().filter(|(_, amount)| **amount > 0);
    let (resources, amounts): (Vec<_>, Vec<_>) = requests.map(|(name, amount)| (name, decimal(name, *amount))).unzip();
    let terms = json!(Json(*terms)).to_string();
    json!({ "kind": kind, "labels": labels, "accounts": accounts, "resources": resources, "amounts": amounts, "terms": terms })
}

/// Exactly, in cores or devices where the engine counts thousandths.
fn decimal(resource: &Name, amount: i64) -> String {
    match unit_of(resource) {
        unit if amount % unit == 0 => (amount / unit).to_string(),
        unit => format!("{}.{:03}", amount / unit, amount % unit),
    }
}
