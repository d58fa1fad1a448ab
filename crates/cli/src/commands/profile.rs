//! `profile put`, `reset`, `get` and `list`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use berth_client::v1;
use clap::{Args, Subcommand};

use super::all_pages;
use crate::connection::Session;
use crate::output::{self, Out, Output, Table, text};
use crate::{Exit, files};

#[derive(Args)]
pub(crate) struct Profile {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// Store a version, which takes effect at once: for every cluster, or for the one that --cluster names
    Put {
        /// A KubeSchedulerConfiguration, or - for standard input
        file: PathBuf,
    },
    /// Return a cluster to the global configuration
    Reset,
    /// Print a version's text
    Get {
        /// [default: the version in force]
        version: Option<u64>,
    },
    /// List versions, newest first
    List,
}

pub(crate) async fn profile(Profile { action, output }: Profile, session: Session) -> Result<Exit> {
    let client = session.client;
    let cluster = session.named_cluster.unwrap_or_default();
    match action {
        Action::Put { file } => {
            let request = v1::PutProfileRequest { cluster, config: Some(files::read(&file)?) };
            let response = client.put_profile(request).await?;
            output::warn(&response.warnings);
            output.print(&response, |out| versions(response.profile.as_slice()).write(out))
        }
        Action::Reset => {
            let cluster = session.cluster;
            let response = client.put_profile(v1::PutProfileRequest { cluster: cluster.clone(), config: None }).await?;
            let done = format!("Cluster {cluster} uses the global configuration");
            output.print(&response, |out| output::line(out, done))
        }
        Action::Get { version } => {
            let response = client.get_profile(v1::GetProfileRequest { cluster, version }).await?;
            output.print(&response, |out| response.profile.iter().try_for_each(|profile| write_source(out, profile)))
        }
        Action::List => {
            let request = v1::ListProfilesRequest { cluster, ..Default::default() };
            let all = all_pages!(client.list_profiles(request).profiles);
            output.print(&all, |out| versions(&all.profiles).write_or_note(out, "versions; the default is in force"))
        }
    }?;
    Ok(Exit::Done)
}

fn versions(profiles: &[v1::Profile]) -> Table {
    let mut table = Table::new(["VERSION", "CLUSTER", "CREATED", "BY"]);
    for profile in profiles {
        let cluster = if profile.cluster.is_empty() { "(all)" } else { &profile.cluster };
        table.row([&profile.version.to_string(), cluster, &text::time(profile.create_time), &profile.caller]);
    }
    table
}

/// Only the text goes to standard output, so that it can be edited and put again.
fn write_source(out: &mut Out, profile: &v1::Profile) -> io::Result<()> {
    let built_in = if profile.version == 0 { ": kube-scheduler's default profile, built in" } else { "" };
    output::note(format_args!("Version {}{built_in}", profile.version));
    profile.source.lines().try_for_each(|line| output::line(out, line.replace('\t', " ")))
}
