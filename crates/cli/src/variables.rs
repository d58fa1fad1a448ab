//! Refuses a misspelt `BERTH_*` variable. Without `BERTH_DATABASE_URL`, for one, a server would start an empty database.

use anyhow::{Result, bail};
use clap::Command;

const PREFIX: &str = "BERTH_";
/// A name is taken for a misspelling if it differs by at most one edit for this many letters.
const LETTERS_PER_EDIT: usize = 6;

/// Only near misses are refused, because others set such variables too: Kubernetes does for a Service named berth.
pub(crate) fn check(berth: &Command, subcommand: &str) -> Result<()> {
    let known: Vec<_> = berth.get_subcommands().flat_map(names).collect();
    let own: Vec<_> = berth.find_subcommand(subcommand).into_iter().flat_map(names).collect();
    for (variable, _) in std::env::vars_os() {
        let given = variable.to_str().and_then(|it| it.strip_prefix(PREFIX)).filter(|it| !known.contains(it));
        let Some(given) = given else { continue };
        let is_near = |name: &&&str| strsim::osa_distance(name, &given.to_uppercase()) <= name.len() / LETTERS_PER_EDIT;
        if let Some(meant) = own.iter().find(is_near) {
            bail!("the variable {PREFIX}{given} is unknown; the nearest valid name is {PREFIX}{meant}");
        }
    }
    Ok(())
}

fn names(command: &Command) -> impl Iterator<Item = &str> {
    command.get_arguments().filter_map(|argument| argument.get_env()?.to_str()?.strip_prefix(PREFIX))
}
