//! Leader election by a Kubernetes Lease, so that of several processes one works and the others stand by.
//!
//! Nobody compares clocks: a lease is free once it has been seen unchanged for its term.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::{Api, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::monitoring::Metrics;
use crate::options::Process;

const TERM: Duration = Duration::from_secs(10);
/// A leader that has not renewed for this long stops, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(7);
const RENEW_PERIOD: Duration = Duration::from_secs(2);
const POLL_PERIOD: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Election {
    /// `None` if there is no election.
    api: Option<Api<Lease>>,
    name: String,
    identity: String,
}

/// A version of the lease, and since when it has been known.
type Sighting = Option<(Option<String>, Instant)>;

impl Election {
    /// Those that give the same `role` compete.
    pub(crate) fn new(client: kube::Client, options: &Process, role: &str) -> Self {
        let namespace = options.lease_namespace.clone().unwrap_or_else(|| client.default_namespace().into());
        let as_name = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        Self {
            api: (!options.no_leader_election).then(|| Api::namespaced(client, &namespace)),
            name: format!("berth-{role}")
                .chars()
                .take(253)
                .map(as_name)
                .collect::<String>()
                .trim_end_matches('-')
                .into(),
            identity: format!("{}_{}", std::env::var("HOSTNAME").unwrap_or_default(), uuid::Uuid::new_v4()),
        }
    }

    /// Runs `work` whenever this process leads, and calls `stand_by` often while it does not.
    pub(crate) async fn lead<F: Future<Output = Infallible>>(
        &self,
        metrics: &Metrics,
        stand_by: impl Fn(),
        work: impl Fn() -> F,
    ) -> Infallible {
        while let Some(api) = &self.api {
            let Some(since) = self.acquire(api, &stand_by).await else { break };
            info!(lease = self.name, "leading");
            metrics.leader.set(1);
            // The lease comes first, so that a process that was frozen does no more work before it notices.
            tokio::select! {
                biased;
                () = self.keep(api, since) => warn!(lease = self.name, "lost the lease; standing by"),
                never = work() => match never {},
            }
            metrics.leader.set(0);
        }
        metrics.leader.set(1);
        work().await
    }

    /// Lets another take over at once. The work must have stopped.
    pub(crate) async fn resign(&self) {
        let Some(api) = &self.api else { return };
        let release = async {
            let mut lease = api.get(&self.name).await.ok()?;
            lease.spec.as_mut()?.holder_identity.take_if(|holder| *holder == self.identity)?;
            api.replace(&self.name, &PostParams::default(), &lease).await.ok()
        };
        let _ = timeout(REQUEST_TIMEOUT, release).await;
    }

    /// Gives the time from which the term counts. `None` if leases are forbidden, as under the RBAC of version 0.1.
    async fn acquire(&self, api: &Api<Lease>, stand_by: &impl Fn()) -> Option<Instant> {
        let (mut seen, mut has_warned) = (None, false);
        loop {
            let (asked, is_first) = (Instant::now(), seen.is_none());
            match timeout(REQUEST_TIMEOUT, self.claim(api, &mut seen)).await {
                Ok(Ok(true)) => return Some(asked),
                Ok(Ok(false)) if is_first => info!(lease = self.name, "another process leads; standing by"),
                Ok(Err(kube::Error::Api(status))) if status.code == 403 && seen.is_none() => {
                    warn!(
                        lease = self.name,
                        "may not get, create and update this Lease, so there is no election: run only one"
                    );
                    return None;
                }
                Ok(Err(error)) if !std::mem::replace(&mut has_warned, true) => {
                    warn!(%error, "cannot take part in the election")
                }
                _ => {}
            }
            stand_by();
            sleep(POLL_PERIOD).await;
        }
    }

    /// Returns once the lease is lost, or may soon be.
    async fn keep(&self, api: &Api<Lease>, mut renewed: Instant) {
        let mut pause = RENEW_PERIOD;
        loop {
            let deadline = renewed + RENEW_DEADLINE;
            let renew = async {
                sleep(pause).await;
                (Instant::now(), timeout(REQUEST_TIMEOUT, self.claim(api, &mut None)).await)
            };
            match timeout_at(deadline, renew).await {
                _ if Instant::now() >= deadline => return,
                Ok((asked, Ok(Ok(true)))) => (renewed, pause) = (asked, RENEW_PERIOD),
                Ok((_, Ok(Ok(false)))) | Err(_) => return,
                Ok(_) => pause = POLL_PERIOD,
            }
        }
    }

    /// Takes or renews the lease, unless another has it. Returns whether it did.
    async fn claim(&self, api: &Api<Lease>, seen: &mut Sighting) -> kube::Result<bool> {
        let (now, params) = (Some(MicroTime(Timestamp::now())), PostParams::default());
        let ours = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(TERM.as_secs() as i32),
            acquire_time: now.clone(),
            renew_time: now.clone(),
            ..LeaseSpec::default()
        };
        let written = match api.get_opt(&self.name).await? {
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                api.create(&params, &Lease { metadata, spec: Some(ours) }).await
            }
            Some(Lease { metadata, spec }) => {
                let spec = spec.unwrap_or_default();
                seen.take_if(|(version, _)| *version != metadata.resource_version);
                let (_, since) = seen.get_or_insert_with(|| (metadata.resource_version.clone(), Instant::now()));
                let spec = match spec.holder_identity.as_deref().unwrap_or_default() {
                    holder if holder == self.identity => LeaseSpec { renew_time: now, ..spec },
                    holder if holder.is_empty() || since.elapsed() >= TERM => ours,
                    _ => return Ok(false),
                };
                api.replace(&self.name, &params, &Lease { metadata, spec: Some(spec) }).await
            }
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }
}
