//! The commands that run until they are stopped.

use std::io::{self, IsTerminal as _, Write as _};

use anyhow::{Context as _, Result};
use berth_client::Client;
use clap::Args;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::Exit;
use crate::connection::Connection;

pub(crate) fn serve(options: berth_server::Options) -> Result<Exit> {
    let runtime = Runtime::new()?;
    let served = runtime.block_on(berth_server::serve(options));
    // Nobody will read the results of the tasks that still run, so do not wait for them.
    runtime.shutdown_background();
    served?;
    Ok(Exit::Done)
}

#[derive(Args)]
pub(crate) struct Agent {
    #[command(flatten)]
    options: berth_agent::Options,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn agent(Agent { options, connection }: Agent) -> Result<Exit> {
    run_until_stopped(&connection, async |client, stop| {
        berth_agent::run(client, connection.cluster(), options.clone(), stop).await
    })
}

#[derive(Args)]
pub(crate) struct Multikueue {
    #[command(flatten)]
    options: berth_agent::DispatcherOptions,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn multikueue(Multikueue { options, connection }: Multikueue) -> Result<Exit> {
    run_until_stopped(&connection, async |client, stop| berth_agent::dispatch(client, options.clone(), stop).await)
}

/// Starts over with a new client whenever its token or certificates change.
fn run_until_stopped(
    connection: &Connection,
    run: impl AsyncFn(Client, CancellationToken) -> Result<(), berth_agent::Error>,
) -> Result<Exit> {
    let filter = std::env::var("BERTH_LOG").unwrap_or_else(|_| "info".into());
    let filter = EnvFilter::try_new(filter).context("BERTH_LOG")?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr)
        .init();
    Runtime::new()?.block_on(async {
        let shutdown = CancellationToken::new();
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signal, shutdown) = (signal(kind)?, shutdown.clone());
            tokio::spawn(async move {
                signal.recv().await;
                shutdown.cancel();
            });
        }
        let mut client = connection.builder()?.build()?;
        while !shutdown.is_cancelled() {
            let stop = shutdown.child_token();
            let mut running = std::pin::pin!(run(client.clone(), stop.clone()));
            tokio::select! {
                ended = &mut running => ended?,
                renewed = connection.renewed_client() => {
                    tracing::info!("the token or certificates have changed; starting over with them");
                    client = renewed;
                    stop.cancel();
                    running.await?;
                }
            }
        }
        Ok(Exit::Done)
    })
}

pub(crate) fn crds() -> Result<Exit> {
    writeln!(io::stdout(), "{}", berth_agent::crds().trim_end())?;
    Ok(Exit::Done)
}
