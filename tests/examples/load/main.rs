//! Measures the service under load, and prints one JSON object.
//!
//! The server runs on a private Postgres with fsync on, under the system's temporary directory. The clients run in this
//! process, on the same machine.

mod estimates;
mod flood;
mod pages;
mod queues;
mod rig;
mod scaling;
mod scenarios;
mod usage;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::rig::Rig;

// The clients share the machine with the server, so their own cost is kept down.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Flags {
    /// The berth binary to measure
    berth: PathBuf,
    scenario: Scenario,
    /// Divides the numbers of nodes, pods and calls, for a quick trial
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=500))]
    shrink: u32,
    /// How long churn goes on. It is reported in tenths
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// After `pages`, prints the page's address and keeps serving it until Enter is pressed
    #[arg(long)]
    stay: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// One pod per call at 5,000 nodes, from one client and from 64
    Calls,
    /// A gang of 1,000 with a required topology, on 5,000 nodes
    Gang,
    /// 50,000 nodes, 1,000,000 placed pods and 100,000 queued: memory, restart and time per pod
    Large,
    /// Pods placed and released without pause: memory and throughput over time
    Churn,
    /// One gang offered to 100 clusters of 1,000 nodes
    Fleet,
    /// Rows, WAL and disk per decision
    Storage,
    /// Every view of the web page, with 5,000 nodes and 1,000 queues
    Pages,
    /// What reads, Verify and a checkpoint cost the worker, with 20,000 pods and with ten times as many
    Pauses,
    /// Submitting, listing and placing with 1,000 jobs in the fleet queue, and with ten times as many
    FleetQueue,
    /// Freed room, with 2,000 pods behind a blocked gang and with ten times as many
    Backlog,
    /// From a release to the next placement, with 200,000 jobs waiting in 1,000 queues on 5,000 full nodes
    Queues,
    /// Small requests that stand for gigabytes, many at once, beside one-pod calls to another cluster
    Flood,
    /// Start estimates for 10,000 waiting jobs on 5,000 nodes, and what they cost one-pod calls
    Estimates,
    /// A year's usage over 10,000,000 starts and ends of runs
    Usage,
}

// One thread, so that the clients take as little of the machine as they can. The flood has another.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let flags = Flags::parse();
    let mut rig = Rig::start(&flags.berth, flags.shrink as usize).await;
    let mut report = match flags.scenario {
        Scenario::Calls => scenarios::calls(&rig).await,
        Scenario::Gang => scenarios::gang(&rig).await,
        Scenario::Large => scenarios::large(&mut rig).await,
        Scenario::Churn => scenarios::churn(&rig, Duration::from_secs(flags.seconds)).await,
        Scenario::Fleet => scenarios::fleet(&rig).await,
        Scenario::Pages => pages::pages(&rig, flags.stay).await,
        Scenario::Pauses => scaling::pauses(&rig).await,
        Scenario::FleetQueue => scaling::fleet_queue(&rig).await,
        Scenario::Backlog => scaling::backlog(&rig).await,
        Scenario::Queues => queues::queues(&rig).await,
        Scenario::Flood => flood::flood(&rig).await,
        Scenario::Estimates => estimates::estimates(&rig).await,
        Scenario::Usage => usage::usage(&rig).await,
        Scenario::Storage => scenarios::storage(&rig).await,
    };
    report["memory"] = rig.memory();
    rig.stop().await;
    println!("{report:#}");
}
