//! The engine as a batch scheduler, through its public interface.

mod backfill;
mod brute_force;
mod gangs;
mod harness;
mod pods;
mod preemption;
mod questions;
mod queue;
mod quota;
mod simulation;
mod topology;
