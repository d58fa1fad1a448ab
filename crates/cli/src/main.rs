//! The `berth` command.

mod commands;
mod connection;
mod files;
mod output;
mod values;
mod variables;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::*;
use crate::connection::Remote;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Berth decides where pods and gangs of pods run, and explains its decisions.
#[derive(Parser)]
#[command(name = "berth", version)]
#[command(after_help = "Exit status: 0 done, 1 error, 2 usage, 3 some pod not placed (yet).")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the scheduling service
    Serve(Box<berth_server::Options>),
    /// Store objects; pods without a node are queued
    Apply(Remote<objects::Apply>),
    /// Store the files' other objects, and decide their pods now
    Schedule(Remote<schedule::Schedule>),
    /// Decide pods with the same engine, but no server or database
    Plan(plan::Plan),
    /// Run a CSV of jobs, or a cluster's history, through the engine on virtual time
    Simulate(Box<simulate::Simulate>),
    /// Count the copies of a pod or gang that fit in each cluster
    Estimate(Remote<schedule::Estimate>),
    /// Report pods as observed, and get their group's status
    Reconcile(Remote<lifecycle::Reconcile>),
    /// Give up the room of pods or whole gangs
    Release(Remote<lifecycle::Release>),
    /// Say that a pod or a whole gang has started, succeeded or failed
    Report(Remote<jobs::Report>),
    /// End a job or an array, wherever it waits or runs
    Cancel(Remote<jobs::Verb>),
    /// Stop a job or an array until it is resumed; it keeps its age
    Suspend(Remote<jobs::Verb>),
    /// Let a suspended job or array be tried again
    Resume(Remote<jobs::Verb>),
    /// Set the priority of a job or an array
    #[command(alias = "reprioritize")]
    Reprioritise(Remote<jobs::Reprioritise>),
    /// Forget objects
    Delete(Remote<objects::Delete>),
    /// List what Berth knows
    Get(Remote<get::Get>),
    /// Follow placements, evictions and releases as they happen
    Watch(Remote<watch::Watch>),
    /// Change a cluster's settings, or delete it
    Cluster(Remote<cluster::Cluster>),
    /// Store and show versions of the scheduler configuration
    Profile(Remote<profile::Profile>),
    /// Work with a scheduler configuration file
    #[command(subcommand)]
    Config(config::Config),
    /// Search past decisions, newest first
    History(Remote<history::History>),
    /// Add up resource-hours, waits, evictions and lost work
    Usage(Remote<usage::Usage>),
    /// Query the private database, read-only
    Sql(sql::Sql),
    /// Say why a pod went where it did, or why a job waits
    Explain(Remote<explain::Explain>),
    /// Recompute history, as it was or under another configuration
    Replay(Remote<audit::Replay>),
    /// Check the stored invariants and hash chain, and memory against a fresh load
    Verify(Remote<audit::Verify>),
    /// Be the scheduler of a Kubernetes cluster
    Agent(daemons::Agent),
    /// Choose worker clusters for Kueue, as MultiKueue's external dispatcher
    Multikueue(daemons::Multikueue),
    /// Print the CustomResourceDefinitions of PodGroup, ElasticQuota and Queue
    Crds,
}

/// How a command ended. Clap itself exits with 2 for wrong usage.
#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    Failed = 1,
    NotPlaced = 3,
}

fn main() -> ExitCode {
    let exit = match run(Cli::parse().command) {
        Ok(exit) => exit,
        Err(error) if output::is_closed_pipe(&error) => Exit::Done,
        Err(error) => {
            output::report(&error);
            Exit::Failed
        }
    };
    ExitCode::from(exit as u8)
}

fn run(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Serve(options) => variables::check(&Cli::command(), "serve").and_then(|()| daemons::serve(*options)),
        Command::Apply(remote) => remote.run(objects::apply),
        Command::Schedule(remote) => remote.run(schedule::schedule),
        Command::Plan(options) => plan::plan(options),
        Command::Simulate(options) => simulate::simulate(*options),
        Command::Estimate(remote) => remote.run(schedule::estimate),
        Command::Reconcile(remote) => remote.run(lifecycle::reconcile),
        Command::Release(remote) => remote.run(lifecycle::release),
        Command::Report(remote) => remote.run(jobs::report),
        Command::Cancel(remote) => remote.run(jobs::cancel),
        Command::Suspend(remote) => remote.run(jobs::suspend),
        Command::Resume(remote) => remote.run(jobs::resume),
        Command::Reprioritise(remote) => remote.run(jobs::reprioritise),
        Command::Delete(remote) => remote.run(objects::delete),
        Command::Get(remote) => remote.run(get::get),
        Command::Watch(remote) => remote.run(watch::watch),
        Command::Cluster(remote) => remote.run(cluster::cluster),
        Command::Profile(remote) => remote.run(profile::profile),
        Command::Config(options) => config::config(options),
        Command::History(remote) => remote.run(history::history),
        Command::Usage(remote) => remote.run(usage::usage),
        Command::Sql(options) => sql::sql(options),
        Command::Explain(remote) => remote.run(explain::explain),
        Command::Replay(remote) => remote.run(audit::replay),
        Command::Verify(remote) => remote.run(audit::verify),
        Command::Agent(options) => variables::check(&Cli::command(), "agent").and_then(|()| daemons::agent(options)),
        Command::Multikueue(options) => {
            variables::check(&Cli::command(), "multikueue").and_then(|()| daemons::multikueue(options))
        }
        Command::Crds => daemons::crds(),
    }
}

#[test]
fn the_commands_and_their_flags_do_not_clash() {
    Cli::command().debug_assert();
}
