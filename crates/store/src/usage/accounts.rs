//! The accounts that runs count in.

use std::collections::{BTreeSet, HashMap, HashSet};

use berth_engine::{Name, RunTerms};
use sqlx::Row;

use crate::connection::Session;
use crate::error::Result;
use crate::types::prefix;

/// The sums are never pruned, so a label that differs from job to job must not add accounts for ever.
const MOST_LABELS: usize = 256;
const MOST_VALUES: i64 = 10_000;
/// Stands for the values past the limit. No label can have it.
const OTHER: &str = "(other)";
/// Kubernetes' controllers give these to one pod or one revision, and nobody is billed by them.
const UNCOUNTED: [&str; 9] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "controller-revision-hash",
    "controller-uid",
    "job-name",
    "pod-template-generation",
    "pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
];

/// For one step of one cluster's ledger.
pub(super) struct Accounts {
    cluster: i64,
    /// The labels that have accounts.
    labels: HashSet<Name>,
    /// Those of the step's values that have no accounts of their own.
    others: HashSet<(Name, Name)>,
    /// By id: the queue, namespace, caller, GPU model and value.
    used: HashMap<i64, [Name; 5]>,
}

impl Accounts {
    /// Gives the labels of these terms accounts, as far as the limits allow.
    pub(super) async fn open(session: &mut Session, cluster: i64, terms: &[&RunTerms]) -> Result<Self> {
        let pairs = terms.iter().flat_map(|terms| terms.labels.iter());
        let pairs: BTreeSet<_> = pairs.filter(|(label, _)| !UNCOUNTED.contains(&label.as_str())).collect();
        let labels = pairs.iter().map(|(label, _)| Name::clone(label)).collect();
        let mut accounts = Self { cluster, labels, others: HashSet::new(), used: HashMap::new() };
        let (labels, values): (Vec<_>, Vec<_>) =
            pairs.iter().map(|(label, value)| (label.as_str(), value.as_str())).unzip();
        let sql = "SELECT * FROM unnest($2::text[], $3::text[]) AS given (label, value) WHERE NOT EXISTS (
            SELECT FROM berth.account_labels WHERE (cluster, label, value) = ($1, given.label, given.value))";
        let unknown = session.fetch(sqlx::query(sql).bind(cluster).bind(labels).bind(values)).await?;
        if unknown.is_empty() {
            return Ok(accounts);
        }

        let sql = "SELECT label, count(*) FROM berth.account_labels WHERE cluster = $1 GROUP BY label";
        let counts = session.fetch(sqlx::query(sql).bind(cluster)).await?;
        let mut counts: HashMap<&str, i64> =
            counts.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_>>()?;
        let (mut labels, mut values) = (Vec::new(), Vec::new());
        for row in &unknown {
            let (label, value): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
            match counts.get(label) {
                None if counts.len() >= MOST_LABELS => _ = accounts.labels.remove(label),
                Some(MOST_VALUES..) => _ = accounts.others.insert((label.into(), value.into())),
                _ => {
                    *counts.entry(label).or_default() += 1;
                    labels.push(label);
                    values.push(value);
                }
            }
        }
        let sql = "INSERT INTO berth.account_labels SELECT $1, unnest($2::text[]), unnest($3::text[])";
        session.fetch(sqlx::query(sql).bind(cluster).bind(labels).bind(values)).await?;
        Ok(accounts)
    }

    /// A run's labels, the first of them empty, and the account of each.
    pub(super) fn of(&mut self, namespace: &Name, terms: &RunTerms) -> (Vec<Name>, Vec<i64>) {
        let counted = terms.labels.iter().filter(|(label, _)| self.labels.contains(*label)).map(|(label, value)| {
            let pair = (label.clone(), value.clone());
            if self.others.contains(&pair) { (pair.0, Name::new_static(OTHER)) } else { pair }
        });
        let open = |(label, value): (Name, Name)| {
            let account =
                [terms.queue.clone(), namespace.clone(), terms.submitter.clone(), terms.gpu_model.clone(), value];
            let mut hasher = blake3::Hasher::new();
            account.iter().for_each(|part| _ = hasher.update(part.as_bytes()).update(&[0]));
            // With the cluster in it, two ledgers never write the same row.
            let id = prefix(hasher.update(&self.cluster.to_be_bytes()).finalize().as_bytes()).cast_signed();
            self.used.entry(id).or_insert(account);
            (label, id)
        };
        std::iter::once(Default::default()).chain(counted).map(open).unzip()
    }

    /// Stores those that have been given out.
    pub(super) async fn save(self, session: &mut Session) -> Result<()> {
        let sql = "INSERT INTO berth.accounts
            SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[])
            ON CONFLICT DO NOTHING";
        let mut query = sqlx::query(sql).bind(self.used.keys().copied().collect::<Vec<_>>());
        for column in 0..5 {
            query = query.bind(self.used.values().map(|account| account[column].as_str()).collect::<Vec<_>>());
        }
        session.fetch(query).await.map(drop)
    }
}
