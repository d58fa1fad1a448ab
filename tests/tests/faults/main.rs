//! The fault suite. docs/faults.md gives the method.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BERTH_FAULTS` | How many faults to inject. By default, one of each kind. Setting it also measures failover. |
//! | `BERTH_FAULT_SEED` | Decides the faults and the jobs, though not their timing. |
//! | `BERTH_FAULT_RUNS` | How many runs go on at once. |

mod check;
mod failover;
mod fault;
mod fencing;
mod history;
mod job;
mod machine;
mod proxy;
mod rig;
mod room;
mod run;
mod tally;
mod usage;
mod workload;

use std::time::{Duration, Instant};

use berth_tests::Signal;
use fastrand::Rng;
use futures::{StreamExt, stream};

use self::fault::FAULTS;
use self::run::Run;
use self::tally::Tally;

const FAULTS_PER_RUN: usize = 2 * FAULTS.len();
/// A run takes about a core. More runs than cores only make each fault last longer.
const RUNS_AT_ONCE: u64 = 2;
const FAILOVER_SAMPLES: usize = 5;
const FAILOVER_PROMISE: Duration = Duration::from_secs(5);

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect(name))
}

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_loses_a_decision_or_gives_room_out_twice() {
    let (wanted, seed) = (setting("BERTH_FAULTS"), setting("BERTH_FAULT_SEED").unwrap_or(1));
    let count = wanted.map_or(FAULTS.len(), |count| count as usize);
    let mut rng = Rng::with_seed(seed);
    let mut faults: Vec<_> = FAULTS.into_iter().cycle().take(count).collect();
    rng.shuffle(&mut faults);

    let started = Instant::now();
    let runs = stream::iter(faults.chunks(FAULTS_PER_RUN)).map(|faults| Run::endure(rng.u64(..), faults.to_vec()));
    let mut runs = runs.buffer_unordered(setting("BERTH_FAULT_RUNS").unwrap_or(RUNS_AT_ONCE) as usize);
    let mut total = Tally::default();
    while let Some(tally) = runs.next().await {
        total.add(tally);
        println!("{} of {count} faults after {:.0?}", total.count(), started.elapsed());
    }
    println!("\nSeed {seed}: nothing was lost.\n{total}");

    // A quiet workload would pass every check.
    for outcome in ["placed", "unschedulable", "nominated", "evicted", "released"] {
        assert!(total.stored.contains_key(outcome), "no decision was {outcome}");
    }
    if wanted.is_some() {
        assert!(total.stored.values().all(|count| *count > 0), "some kind of placement was never made");
        report_failover().await;
    }
}

async fn report_failover() {
    println!("Failover with default settings, {FAILOVER_SAMPLES} samples each:");
    for signal in [Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGTERM] {
        let times = failover::measure(signal, FAILOVER_SAMPLES).await;
        let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
        println!("  {signal}: median {median:.2?}, longest {longest:.2?}");
        assert!(longest < FAILOVER_PROMISE, "failover after {signal} took {longest:?}");
    }
}
