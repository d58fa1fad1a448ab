//! The proof that the checker can fail: the same fault, with fencing and without.

use berth_tests::{Signal, WAIT_LIMIT};
use tokio::time::timeout;

use crate::check::Breach;
use crate::job::{CLUSTERS, Job, NODE_GPUS};
use crate::proxy::Point;
use crate::run::Run;

/// Berth fences in the database, so this is its build without fencing. The keys would stop most stale commits too.
const UNFENCE: &str = "
    CREATE OR REPLACE FUNCTION berth.fence(_cluster bigint, _writer uuid, _epoch bigint, _revision bigint, _hash bytea)
    RETURNS text LANGUAGE sql AS 'SELECT NULL::text';
    ALTER TABLE berth.batches DROP CONSTRAINT batches_pkey;
    ALTER TABLE berth.decision_rows DROP CONSTRAINT decision_rows_pkey";

/// An owner gives a node away and freezes with the commit on its way. Its successor gives the same node away, and
/// then the first commit arrives.
async fn breaches_after_a_stale_commit(run: Run) -> Vec<Breach> {
    let whole_node = Job::pod(CLUSTERS[0], NODE_GPUS);
    let caught = run.rig.proxy.catch(Point::BeforeWrite, "/lone-0");
    let first = run.clients.through(run.rig.owner(CLUSTERS[0]).await);
    let fault = async {
        let caught = caught.await.unwrap();
        let stale = &run.rig.replicas[caught.replica];
        stale.signal(Signal::SIGSTOP);
        run.rig.until_deposed(caught.replica).await;
        run.clients.through(1 - caught.replica).submit(whole_node.clone()).await;
        caught.deliver().await;
        stale.signal(Signal::SIGCONT);
    };
    let both = async { tokio::join!(first.submit(whole_node.clone()), fault) };
    timeout(WAIT_LIMIT, both).await.expect("a call got no answer");
    run.judge_history().await.0.breaches()
}

#[tokio::test]
async fn with_fencing_a_deposed_owners_commit_does_no_harm() {
    assert_eq!(breaches_after_a_stale_commit(Run::start(2, 0).await).await, []);
}

#[tokio::test]
async fn without_fencing_the_checker_finds_a_node_given_out_twice() {
    let run = Run::start(2, 0).await;
    sqlx::raw_sql(UNFENCE).execute(&mut run.rig.database.connect().await).await.unwrap();
    let breaches = breaches_after_a_stale_commit(run).await;
    assert!(breaches.contains(&Breach::NodeOverfilled), "{breaches:?}");
}
