//! Services and controllers: which pods they select, and which pods they stand for.

use std::ops::Range;

use berth_engine::{Key, Name, Object, Owner, PersistentVolumeClaim, Pod, PodSelection, PodSpec, Selector, Volume};
use foldhash::HashSet;

use super::storage;
use crate::common::{label_selector, labels};
use crate::error::Result;
use crate::markers::Markers;
use crate::names::validate_name;
use crate::pod;
use crate::syntax::Field;

const MOST: u32 = i32::MAX as u32;

pub(super) fn service(key: Key, object: Field) -> Result<PodSelection> {
    Ok(PodSelection { key, selector: Selector::matching(&labels(object.get("spec").get("selector"))?) })
}

pub(super) fn replication_controller(key: Key, object: Field) -> Result<PodSelection> {
    let spec = object.get("spec");
    let mut selector = labels(spec.get("selector"))?;
    if selector.is_empty() {
        selector = labels(spec.get("template").get("metadata").get("labels"))?;
    }
    Ok(PodSelection { key, selector: Selector::matching(&selector) })
}

pub(super) fn selection(key: Key, object: Field) -> Result<PodSelection> {
    Ok(PodSelection { key, selector: label_selector(object.get("spec").get("selector").required()?)? })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Controller {
    Deployment,
    StatefulSet,
    Job,
}

impl Controller {
    pub(crate) fn named(kind: &str, group: Option<&str>) -> Option<Self> {
        let all = [(Self::Deployment, "apps"), (Self::StatefulSet, "apps"), (Self::Job, "batch")];
        let is_it = |(it, own): &(Self, &str)| it.name().eq_ignore_ascii_case(kind) && group.is_none_or(|g| g == *own);
        all.into_iter().find(is_it).map(|(controller, _)| controller)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::Job => "Job",
        }
    }
}

/// The controllers that already have one of these pods.
pub(crate) fn owned_by_controllers(pods: &[Pod]) -> HashSet<(Controller, Key)> {
    let mut owners = HashSet::default();
    for pod in pods {
        for owner in &pod.spec.owners {
            let mut add = |controller, name: &str| owners.insert((controller, pod.key.sibling(&name.into())));
            if let Some(controller) = Controller::named(&owner.kind, None) {
                add(controller, &owner.name);
            } else if owner.kind == "ReplicaSet" {
                // A Deployment names its ReplicaSets after itself and a hash.
                add(Controller::Deployment, owner.name.rsplit_once('-').map_or(&*owner.name, |(name, _)| name));
                add(Controller::Deployment, &owner.name);
            }
        }
    }
    owners
}

/// A controller, and what it would create.
#[derive(PartialEq)]
pub(crate) struct Workload {
    pub(crate) controller: Controller,
    pub(crate) key: Key,
    pub(crate) ordinals: Range<u32>,
    pub(crate) template: PodSpec,
    pub(crate) node: Option<Name>,
    /// The ReplicaSet through which a Deployment's pods get their default spreading.
    pub(crate) replica_set: Option<Object>,
    /// A StatefulSet's claim templates, each under its own name.
    pub(crate) claims: Vec<PersistentVolumeClaim>,
    /// How many values each pod adds that it cannot share with the others.
    pub(crate) values_per_pod: usize,
}

impl Workload {
    pub(crate) fn read(controller: Controller, key: Key, object: Field) -> Result<Self> {
        let spec = object.get("spec");
        let mut workload = Self {
            controller,
            ordinals: 0..0,
            template: pod::template(spec.get("template").required()?)?,
            node: spec.get("template").get("spec").get("nodeName").optional_name(validate_name)?,
            replica_set: None,
            claims: Vec::new(),
            values_per_pod: 0,
            key,
        };
        Markers::read(object.get("metadata")).pass_to(&mut workload.template);
        let (api_version, kind) = match controller {
            Controller::Deployment => {
                workload.replica_set = Some(Object::ReplicaSet(workload.read_replicas(object)?));
                ("apps/v1", "ReplicaSet")
            }
            Controller::StatefulSet => {
                workload.read_replicas(object)?;
                workload.read_claims(spec)?;
                ("apps/v1", "StatefulSet")
            }
            Controller::Job => {
                workload.read_job(object)?;
                ("batch/v1", "Job")
            }
        };
        let name = workload.key.name.clone();
        workload.template.owners =
            vec![Owner { api_version: api_version.into(), kind: kind.into(), name, controller: true }];
        Ok(workload)
    }

    fn read_replicas(&mut self, object: Field) -> Result<PodSelection> {
        let spec = object.get("spec");
        let first = spec.get("ordinals").get("start").integer(0..=MOST)?.unwrap_or(0);
        self.ordinals = first..first + spec.get("replicas").integer(0..=MOST)?.unwrap_or(1);
        let selection = selection(self.key.clone(), object)?;
        if !selection.selector.matches(&self.template.labels) {
            return Err(spec.get("selector").invalid("does not match the template's labels"));
        }
        Ok(selection)
    }

    fn read_claims(&mut self, spec: Field) -> Result<()> {
        let templates = spec.get("volumeClaimTemplates");
        self.claims = templates.list(|template| {
            storage::claim(self.key.sibling(&template.get("metadata").get("name").name(validate_name)?), template)
        })?;
        if !self.claims.is_empty() {
            self.values_per_pod = templates.size() + spec.get("template").size();
        }
        Ok(())
    }

    fn read_job(&mut self, object: Field) -> Result<()> {
        let spec = object.get("spec");
        let parallelism = spec.get("parallelism").integer(0..=MOST)?.unwrap_or(1);
        self.ordinals = 0..parallelism.min(spec.get("completions").integer(0..=MOST)?.unwrap_or(MOST));
        if spec.get("suspend").flag()? {
            spec.get("suspend").warn("the job is suspended, so it has no pods");
            self.ordinals = 0..0;
        }
        for condition in object.get("status").get("conditions").items()? {
            if matches!(condition.get("type").text()?, "Complete" | "Failed")
                && condition.get("status").text()? == "True"
            {
                self.ordinals = 0..0;
            }
        }
        let deadline = spec.get("activeDeadlineSeconds").integer(0..=i64::MAX as u64)?;
        self.template.run_seconds = self.template.run_seconds.into_iter().chain(deadline).min();
        if !spec.get("manualSelector").flag()? {
            for label in ["job-name", "batch.kubernetes.io/job-name"] {
                self.template.labels.insert(label, self.key.name.clone());
            }
        }
        Ok(())
    }

    /// The claims of the pod with this name, and its spec that mounts them.
    pub(crate) fn with_claims(&self, pod: &str) -> (Vec<PersistentVolumeClaim>, PodSpec) {
        let for_pod = |template: &PersistentVolumeClaim| PersistentVolumeClaim {
            key: self.key.sibling(&format!("{}-{pod}", template.key.name).into()),
            ..template.clone()
        };
        let claims: Vec<_> = self.claims.iter().map(for_pod).collect();
        let mut spec = self.template.clone();
        spec.volumes.extend(claims.iter().map(|claim| Volume::Claim(claim.key.name.clone())));
        (claims, spec)
    }
}
