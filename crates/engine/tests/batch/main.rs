//! The engine as a batch scheduler, through its public interface.

mod backfill;
mod brute_force;
mod gangs;
mod harness;
mod holds;
mod lifecycle;
mod nominations;
mod pods;
mod preemption;
mod questions;
mod queue;
mod quota;
mod reclaim;
mod sharing;
mod simulation;
mod topology;
mod tree;
