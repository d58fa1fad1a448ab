//! Measures the service under load, and prints one JSON object.
//!
//! The server runs on a private Postgres with fsync on, under the system's temporary directory. The clients run in this
//! process, on the same machine.

mod rig;
mod scenarios;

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
    /// The web page at 5,000 nodes
    Pages,
}

// One thread, so that the clients take as little of the machine as they can.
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
        Scenario::Pages => scenarios::pages(&rig).await,
        Scenario::Storage => scenarios::storage(&rig).await,
    };
    report["memory"] = rig.memory();
    rig.stop().await;
    println!("{report:#}");
}
