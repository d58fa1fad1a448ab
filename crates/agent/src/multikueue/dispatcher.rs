//! Chooses a cluster for each Workload that waits for one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use berth_client::Client;
use berth_proto::v1::{Manifest, Outcome, ScheduleRequest};
use kube::Resource;
use kube::api::{Api, ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::reflector::Store;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::workload::{FIELD_MANAGER, Workload};
use crate::DispatcherOptions;
use crate::kubernetes::{Event, Failure, Kubernetes};
use crate::mirror::sources::{KUEUE, Source};
use crate::mirror::{items, text};
use crate::monitoring::Metrics;

const CHECKS: Source = Source::optional(KUEUE, "AdmissionCheck", "admissionchecks", &[]);
const CONFIGS: Source = Source::optional(KUEUE, "MultiKueueConfig", "multikueueconfigs", &[]);
const CONTROLLER: &str = "kueue.x-k8s.io/multikueue";

const PASS_PERIOD: Duration = Duration::from_millis(250);
/// Between two tries for a Workload that fits nowhere.
const RETRY_PERIOD: Duration = Duration::from_secs(5);
const EVENT_PERIOD: Duration = Duration::from_secs(1800);
/// How long after its admission a Workload's pods may take to show in Berth.
const ARRIVAL: Duration = Duration::from_secs(10);
/// Each is placed again in every trial, so a cluster with this many on their way gets no more.
const MOST_ON_THEIR_WAY: usize = 100;

pub(super) struct Dispatcher<'a> {
    pub(super) berth: &'a Client,
    pub(super) kubernetes: &'a Kubernetes,
    pub(super) options: &'a DispatcherOptions,
    pub(super) metrics: &'a Metrics,
    pub(super) resource: &'a ApiResource,
    pub(super) state: State,
}

/// By the Workload's UID. Losing it only makes the next choices less exact.
#[derive(Default)]
pub(super) struct State {
    /// The earliest next try, and whether it had a nomination when that was set.
    due: HashMap<String, (Instant, bool)>,
    on_their_way: HashMap<String, Nomination>,
}

/// Berth reserves nothing for it, since its pods will have other names. So later trials place it first.
struct Nomination {
    cluster: String,
    manifest: Manifest,
    until: Instant,
}

impl Dispatcher<'_> {
    pub(super) async fn run(mut self, store: &Store<DynamicObject>) -> Infallible {
        loop {
            let mut workloads: Vec<_> = store.state().into_iter().map(Workload).filter(Workload::has_quota).collect();
            self.forget_all_but(&workloads);
            workloads.retain(|workload| !workload.has_cluster() && self.is_due(workload));
            workloads.sort_by_cached_key(Workload::rank);
            let mut offered = HashMap::new();
            for workload in workloads {
                match self.dispatch(&workload, &mut offered).await {
                    // It has changed, and the watch will bring that.
                    Err(Failure::Outdated(_)) => self.postpone(&workload, PASS_PERIOD),
                    Err(error) => {
                        warn!(workload = %workload.key(), %error, "cannot dispatch; will try again");
                        self.postpone(&workload, RETRY_PERIOD);
                    }
                    Ok(()) => {}
                }
            }
            sleep(PASS_PERIOD).await;
        }
    }

    fn forget_all_but(&mut self, workloads: &[Workload]) {
        let (by_uid, now): (HashMap<_, _>, _) = (workloads.iter().map(|it| (it.uid(), it)).collect(), Instant::now());
        self.state.due.retain(|uid, _| by_uid.get(&**uid).is_some_and(|workload| !workload.has_cluster()));
        self.state.on_their_way.retain(|uid, nomination| {
            let Some(workload) = by_uid.get(&**uid) else { return false };
            if workload.has_cluster() {
                nomination.until = nomination.until.min(now + ARRIVAL);
            }
            now < nomination.until
        });
    }

    /// A nomination has its time from when it is first seen, and one that Kueue has cleared has no more.
    fn is_due(&mut self, workload: &Workload) -> bool {
        let (is_nominated, now) = (!workload.nominated().is_empty(), Instant::now());
        let fresh = (now + if is_nominated { self.options.admission_timeout } else { Duration::ZERO }, is_nominated);
        let due = self.state.due.entry(workload.uid().into()).or_insert(fresh);
        if due.1 != is_nominated {
            *due = fresh;
        }
        due.0 <= now
    }

    fn postpone(&mut self, workload: &Workload, pause: Duration) {
        self.state.due.insert(workload.uid().into(), (Instant::now() + pause, !workload.nominated().is_empty()));
    }

    /// `offered` has the clusters of the admission checks that this pass has read.
    async fn dispatch(
        &mut self,
        workload: &Workload,
        offered: &mut HashMap<String, Vec<String>>,
    ) -> Result<(), Failure> {
        let mut clusters = Vec::new();
        for check in workload.pending_checks() {
            if !offered.contains_key(check) {
                offered.insert(check.into(), self.clusters_of(check).await?);
            }
            clusters.extend_from_slice(&offered[check]);
        }
        clusters.retain(|cluster| !workload.nominated().contains(&cluster.as_str()));
        let (manifest, mut reasons) = (workload.manifest(self.resource, self.options.profile.as_deref()), Vec::new());
        for cluster in clusters {
            match self.obstacle(&cluster, workload, &manifest).await {
                Some(reason) => reasons.push(format!("{cluster}: {reason}")),
                None => return self.nominate(workload, cluster, manifest).await,
            }
        }
        if !reasons.is_empty() {
            let (event, note) =
                (Event::failed_scheduling(EVENT_PERIOD), format!("No cluster has room. {}", reasons.join(" ")));
            self.kubernetes.record_about(workload.0.object_ref(self.resource), event, &note).await;
        }
        self.postpone(workload, RETRY_PERIOD);
        Ok(())
    }

    /// In the order of its MultiKueueConfig. None if the check is not MultiKueue's.
    async fn clusters_of(&self, check: &str) -> Result<Vec<String>, Failure> {
        let spec_of = async |source: &Source, name: &str| {
            let api = Api::<DynamicObject>::all_with(self.kubernetes.client(), &source.at(&self.resource.version));
            let missing = || Failure::Refused(format!("{} {name} does not exist", source.kind));
            Ok::<_, Failure>(self.kubernetes.send(api.get_opt(name)).await?.ok_or_else(missing)?.data["spec"].clone())
        };
        let check = spec_of(&CHECKS, check).await?;
        if check["controllerName"] != CONTROLLER {
            return Ok(Vec::new());
        }
        let config = spec_of(&CONFIGS, text(&check["parameters"]["name"])).await?;
        Ok(items(&config["clusters"]).map(|name| text(name).into()).collect())
    }

    /// Why its pods would not all be placed there now, after those of the Workloads that are on their way.
    async fn obstacle(&self, cluster: &str, workload: &Workload, manifest: &Manifest) -> Option<String> {
        let others = self.state.on_their_way.iter().filter(|(uid, it)| it.cluster == cluster && *uid != workload.uid());
        let mut others: Vec<_> = others.map(|(_, nomination)| nomination).collect();
        if others.len() >= MOST_ON_THEIR_WAY {
            return Some(format!("{} Workloads are on their way to it.", others.len()));
        }
        others.sort_by_key(|nomination| nomination.until);
        let manifests = others.iter().map(|nomination| &nomination.manifest).chain([manifest]).cloned().collect();
        let trial = ScheduleRequest {
            cluster: cluster.into(),
            manifests,
            dry_run: true,
            forbid_preemption: true,
            ..Default::default()
        };
        let decisions = match self.berth.schedule(trial).await {
            Ok(answer) => answer.decisions,
            Err(error) => return Some(error.to_string()),
        };
        // The event is in the Workload's namespace, and another's pods are not for it to name.
        let refused = decisions.into_iter().rfind(|decision| decision.outcome() != Outcome::Placed)?;
        let is_own = refused.pod.starts_with(&format!("{}-", workload.key()));
        Some(if is_own { refused.message } else { "Its room is needed by Workloads that are on their way.".into() })
    }

    async fn nominate(&mut self, workload: &Workload, cluster: String, manifest: Manifest) -> Result<(), Failure> {
        let (key, timeout) = (workload.key(), self.options.admission_timeout);
        let api = Api::<DynamicObject>::namespaced_with(self.kubernetes.client(), &key.namespace, self.resource);
        let patch = Patch::Apply(workload.with_nomination(self.resource, &cluster));
        self.kubernetes.send(api.patch_status(&key.name, &PatchParams::apply(FIELD_MANAGER).force(), &patch)).await?;
        info!(workload = %key, cluster, "nominated");
        self.metrics.nominations.inc();
        let note = format!("Nominated {cluster}, where its pods fit");
        self.kubernetes.record_about(workload.0.object_ref(self.resource), Event::Dispatched, &note).await;
        self.postpone(workload, timeout);
        self.state
            .on_their_way
            .insert(workload.uid().into(), Nomination { cluster, manifest, until: Instant::now() + timeout });
        Ok(())
    }
}
