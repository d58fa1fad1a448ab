//! Workers with an engine that panics in the cluster's own work, or with a clock that steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering};
use std::time::Duration;

use berth_embedded::Embedded;
use berth_engine::{Command, Key, Reason, Schedule, Time};
use berth_memory::{Budget, MIB};
use berth_store::Store;

use super::clock::Clock;
use super::environment::Environment;
use super::tests::{database, is_placed, pod, read, schedule};
use super::{CallContext, CallOrder, Workers, wall_clock};
use crate::caller::Caller;
use crate::database::Database;
use crate::error::{Error, Result};
use crate::leases::Leases;

const CLUSTER: &str = "default";
const YEAR: i64 = 365 * 86_400 * 1_000_000;

struct Replica {
    workers: Arc<Workers>,
    store: Store,
}

impl Replica {
    async fn start(postgres: &Embedded, environment: Environment) -> Self {
        let store = Store::connect(&postgres.url()).await.unwrap();
        store.ensure_cluster(CLUSTER).await.unwrap();
        let database = Arc::new(Database::new(store.clone()));
        let me = berth_store::Replica::new("127.0.0.1:7420");
        let leases = Leases { database: database.clone(), me, duration: berth_store::Lease::LONGEST };
        let mut workers = Workers::new(database, Arc::new(leases), Budget::new(MIB));
        workers.environment = environment;
        let replica = Self { workers: Arc::new(workers), store };
        replica
            .run(|cx| apply(cx, "{apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {pods: 9}}}"))
            .await;
        replica
    }

    /// Follows the cluster from one worker to the next, as the router does.
    async fn run<R: Send + 'static>(&self, work: fn(&mut CallContext) -> Result<R>) -> R {
        loop {
            let worker = self.workers.get_or_start(CLUSTER).unwrap();
            match worker.run(&Caller::system(), CallOrder::Next, work).await {
                Err(Error::OwnerChanging) => worker.ended().await,
                result => return result.unwrap().0,
            }
        }
    }

    async fn until(&self, holds: fn(&mut CallContext) -> Result<bool>) {
        let polling = async {
            while !self.run(holds).await {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), polling).await.expect("it never came about");
    }

    async fn reload(&self) {
        let worker = self.workers.get(CLUSTER).unwrap();
        worker.abort();
        worker.ended().await;
    }
}

fn apply(cx: &mut CallContext, yaml: &str) -> Result<()> {
    cx.execute(Command::Apply(read(yaml))).map(drop)
}

fn enqueue(cx: &mut CallContext, name: &str) -> Result<()> {
    cx.execute(Command::Apply(pod(name))).map(drop)
}

fn reasons(cx: &mut CallContext) -> Result<Vec<Reason>> {
    Ok(cx.cluster().queue(cx.config()).map(|entry| entry.reason).collect())
}

#[tokio::test]
async fn a_job_whose_retry_panics_is_set_aside_until_it_changes_and_the_jobs_behind_it_go_on() {
    static PANICS: AtomicU32 = AtomicU32::new(0);
    let run_own = |cx: &mut CallContext, command| {
        let is_bad = |key| cx.cluster().pod(key).is_some_and(|it| it.pod.uid.is_empty() && key.name.starts_with("bad"));
        if matches!(&command, Command::Retry(job) if is_bad(job.key())) {
            PANICS.fetch_add(1, Ordering::SeqCst);
            panic!("a bug in the engine");
        }
        cx.execute(command).map(drop)
    };
    let (postgres, _home) = database().await;
    let replica = Replica::start(&postgres, Environment { run_own, ..Environment::default() }).await;

    replica.run(|cx| ["bad-1", "bad-2", "alike"].into_iter().try_for_each(|name| enqueue(cx, name))).await;
    replica.until(|cx| Ok(is_placed(cx, "alike")? && reasons(cx)? == [Reason::SetAside; 2])).await;
    replica.reload().await;
    replica.run(|cx| enqueue(cx, "later")).await;
    replica.until(|cx| is_placed(cx, "later")).await;
    assert_eq!(PANICS.load(Ordering::SeqCst), 2);

    replica
        .run(|cx| {
            apply(cx, "{apiVersion: v1, kind: Pod, metadata: {name: bad-1, uid: a}, spec: {containers: [{name: c}]}}")
        })
        .await;
    replica.until(|cx| is_placed(cx, "bad-1")).await;
    assert_eq!(replica.run(reasons).await, [Reason::SetAside]);
    postgres.stop().await;
}

#[tokio::test]
async fn an_expiry_that_panics_is_left_out_even_if_setting_its_job_aside_panics_too() {
    static PANICS: AtomicU32 = AtomicU32::new(0);
    static STEP: AtomicI64 = AtomicI64::new(0);
    let run_own = |cx: &mut CallContext, command| {
        if matches!(command, Command::Expire(_) | Command::SetAside(_)) {
            PANICS.fetch_add(1, Ordering::SeqCst);
            panic!("a bug in the engine");
        }
        cx.execute(command).map(drop)
    };
    let clock = Clock::new(|| Time(wall_clock().0 + STEP.load(Ordering::SeqCst))).into();
    let (postgres, _home) = database().await;
    let replica = Replica::start(&postgres, Environment { run_own, clock }).await;
    replica.run(reserve).await;

    STEP.store(YEAR, Ordering::SeqCst);
    replica.run(|cx| enqueue(cx, "later")).await;
    replica.until(|cx| is_placed(cx, "later")).await;
    assert_eq!(PANICS.load(Ordering::SeqCst), 2);
    postgres.stop().await;
}

fn reserve(cx: &mut CallContext) -> Result<()> {
    let request = Schedule { input: pod("reserved"), reservation_seconds: Some(600), ..Schedule::default() };
    cx.execute(Command::Schedule(request)).map(drop)
}

#[tokio::test]
async fn a_clock_that_steps_forward_and_is_put_right_leaves_no_time_ahead() {
    static STEP: AtomicI64 = AtomicI64::new(0);
    let clock = Clock::new(|| Time(wall_clock().0 + STEP.load(Ordering::SeqCst))).into();
    let (postgres, _home) = database().await;
    let replica = Replica::start(&postgres, Environment { clock, ..Environment::default() }).await;
    let head_time = async || replica.store.existing_cluster(CLUSTER).await.unwrap().head.time;

    STEP.store(YEAR, Ordering::SeqCst);
    replica.run(reserve).await;
    assert!(head_time().await > wall_clock());
    STEP.store(0, Ordering::SeqCst);
    replica.until(|cx| Ok(cx.now() <= wall_clock())).await;

    assert!(head_time().await <= wall_clock());
    replica.reload().await;
    let assignment = |cx: &mut CallContext| {
        Ok(cx.cluster().pod(&Key::new("default", "reserved")).unwrap().state.assignment().cloned())
    };
    let assignment = replica.run(assignment).await.unwrap();
    assert!(assignment.since <= wall_clock());
    assert_eq!(assignment.expires, Some(assignment.since + Duration::from_secs(600)));
    postgres.stop().await;
}

#[tokio::test]
async fn no_step_of_the_clock_is_billed() {
    static STEP: AtomicI64 = AtomicI64::new(0);
    let clock = Clock::new(|| Time(wall_clock().0 + STEP.load(Ordering::SeqCst))).into();
    let (postgres, _home) = database().await;
    let (replica, began) =
        (Replica::start(&postgres, Environment { clock, ..Environment::default() }).await, wall_clock());
    let assert_billed_what_passed = async || {
        let (revision, now) = replica.run(|cx| Ok((cx.revision(), cx.now()))).await;
        replica.store.count_usage(CLUSTER, revision, now).await.unwrap();
        let usage = replica.store.usage(&berth_store::UsageQuery { most_rows: 1, ..Default::default() }).await.unwrap();
        let seconds = usage.rows[0].hours["pods"].0 * 3600.0;
        assert!(seconds > 0.0 && seconds <= wall_clock().since(began).as_secs_f64(), "{seconds}");
        assert_eq!(usage.rows[0].runs, 1);
    };
    replica.run(reserve).await;
    assert_billed_what_passed().await;
    // Less than its reservation's time limit, so that it goes on running.
    STEP.store(300_000_000, Ordering::SeqCst);
    assert_billed_what_passed().await;
    // No worker has the cluster at the time of this one.
    replica.workers.read_clock();
    replica.reload().await;
    STEP.store(400_000_000, Ordering::SeqCst);
    assert_billed_what_passed().await;
    STEP.store(0, Ordering::SeqCst);
    replica.until(|cx| Ok(cx.now() <= wall_clock())).await;
    assert_billed_what_passed().await;
    postgres.stop().await;
}

#[tokio::test]
async fn a_clock_that_falls_behind_the_databases_moves_no_stored_time() {
    static STEP: AtomicI64 = AtomicI64::new(0);
    let clock = Clock::new(|| Time(wall_clock().0 + STEP.load(Ordering::SeqCst))).into();
    let (postgres, _home) = database().await;
    let replica = Replica::start(&postgres, Environment { clock, ..Environment::default() }).await;
    let before = replica.run(|cx| Ok(cx.now())).await;

    STEP.store(-YEAR, Ordering::SeqCst);
    replica.run(|cx| schedule(cx, "first")).await;
    replica.run(|cx| schedule(cx, "second")).await;
    assert!(replica.store.existing_cluster(CLUSTER).await.unwrap().head.time >= before);
    postgres.stop().await;
}
