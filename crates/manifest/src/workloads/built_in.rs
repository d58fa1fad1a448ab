//! Kubernetes' own controllers.

use std::hash::{Hash, Hasher};

use berth_engine::{Labels, Name, Object, Operator, Owner, PodGroup, Requirement};

use super::{MOST, PodSet, Workload, is_kueues};
use crate::error::Result;
use crate::gang_markers::count;
use crate::kinds::{selection, storage};
use crate::names::{name_suffix, validate_name};
use crate::syntax::Field;
use crate::topology_markers;

const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BuiltIn {
    Deployment,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
}

const ALL: [(BuiltIn, &str, &str); 7] = [
    (BuiltIn::Deployment, "Deployment", "apps"),
    (BuiltIn::ReplicaSet, "ReplicaSet", "apps"),
    (BuiltIn::ReplicationController, "ReplicationController", ""),
    (BuiltIn::StatefulSet, "StatefulSet", "apps"),
    (BuiltIn::DaemonSet, "DaemonSet", "apps"),
    (BuiltIn::Job, "Job", "batch"),
    (BuiltIn::CronJob, "CronJob", "batch"),
];

impl BuiltIn {
    pub(super) fn named(kind: &str, group: Option<&str>) -> Option<Self> {
        let found =
            ALL.iter().find(|(_, name, own)| name.eq_ignore_ascii_case(kind) && group.is_none_or(|it| it == *own));
        found.map(|(kind, ..)| *kind)
    }

    pub(super) fn name(self) -> &'static str {
        ALL[self as usize].1
    }
}

impl Workload {
    /// Sets `owner` to what the pods' owner would be.
    pub(super) fn read_built_in(&mut self, kind: BuiltIn, object: Field, owner: &mut Owner) -> Result<()> {
        let (spec, none) = (object.get("spec"), Labels::default());
        owner.api_version = "apps/v1".into();
        match kind {
            BuiltIn::Deployment => {
                owner.kind = "ReplicaSet".into();
                self.read_deployment(object)?;
            }
            // One that another controller owns is that one's business, and one without a template only selects pods.
            BuiltIn::ReplicaSet | BuiltIn::ReplicationController
                if self.trace.owner.take().is_some() || !spec.get("template").get("spec").is_set() => {}
            BuiltIn::ReplicaSet => self.read_replicas(object, &none)?,
            BuiltIn::ReplicationController => {
                owner.api_version = "v1".into();
                self.sets = vec![PodSet::of(spec.get("template"), &none, replicas(spec)?)?];
            }
            BuiltIn::StatefulSet => {
                self.read_replicas(object, &none)?;
                self.read_claims(spec.get("volumeClaimTemplates"))?;
            }
            BuiltIn::DaemonSet => {
                self.read_replicas(object, &none)?;
                self.is_per_node = true;
            }
            BuiltIn::Job | BuiltIn::CronJob => {
                (owner.api_version, owner.kind) = ("batch/v1".into(), "Job".into());
                self.read_job(object, if kind == BuiltIn::Job { object } else { spec.get("jobTemplate").required()? })?;
            }
        }
        Ok(())
    }

    fn read_replicas(&mut self, object: Field, added: &Labels) -> Result<()> {
        let spec = object.get("spec");
        let first = spec.get("ordinals").get("start").integer(0..=MOST)?.unwrap_or(0);
        let set = PodSet { ordinals: first..first + replicas(spec)?, ..PodSet::of(spec.get("template"), added, 0)? };
        if !selection::selection(self.key.clone(), object)?.selector.matches(&set.template.labels) {
            return Err(spec.get("selector").invalid("does not match the template's labels"));
        }
        self.sets = vec![set];
        Ok(())
    }

    /// Its pods have a hash of their own, so that spreading and affinity can tell them from an earlier revision's.
    fn read_deployment(&mut self, object: Field) -> Result<()> {
        self.read_replicas(object, &Labels::default())?;
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        self.sets[0].template.hash(&mut hasher);
        let given = self.sets[0].template.labels.get(TEMPLATE_HASH).cloned();
        let hash = given.unwrap_or_else(|| Name::from(name_suffix(hasher.finish(), 10)));
        self.read_replicas(object, &[(TEMPLATE_HASH, hash.clone())].into_iter().collect())?;

        let mut replica_set = selection::selection(self.key.clone(), object)?;
        replica_set.selector.0.push(Requirement { key: TEMPLATE_HASH.into(), operator: Operator::In(vec![hash]) });
        self.replica_set = Some(Object::ReplicaSet(replica_set));
        // One that has been through an API server has been rolled out, or is being.
        self.trace.may_be_new_revision = !object.get("metadata").get("uid").is_set();
        Ok(())
    }

    fn read_claims(&mut self, templates: Field) -> Result<()> {
        self.claims = templates.list(|template| {
            storage::claim(self.key.sibling(&template.get("metadata").get("name").name(validate_name)?), template)
        })?;
        self.claim_values = templates.size();
        Ok(())
    }

    /// `job` is the object itself, or a CronJob's template.
    fn read_job(&mut self, object: Field, job: Field) -> Result<()> {
        let spec = job.get("spec");
        let parallelism = spec.get("parallelism").integer(0..=MOST)?.unwrap_or(1);
        let pods = parallelism.min(spec.get("completions").integer(0..=MOST)?.unwrap_or(MOST));
        let names = ["job-name", "batch.kubernetes.io/job-name"].map(|label| (label, self.key.name.clone()));
        let added = if spec.get("manualSelector").flag()? { Labels::default() } else { names.into_iter().collect() };
        let mut set = PodSet::of(spec.get("template"), &added, pods)?;
        let deadline = spec.get("activeDeadlineSeconds").integer(0..=i64::MAX as u64)?;
        set.template.run_seconds = set.template.run_seconds.into_iter().chain(deadline).min();
        crate::markers::Markers::read_workload(job.get("metadata")).pass_to(&mut set.template);
        self.sets = vec![set];

        if is_kueues(job) {
            let least = job.get("metadata").get("annotations").get("kueue.x-k8s.io/job-min-parallelism");
            let min_member = Some(least).filter(|it| it.is_set()).and_then(count).unwrap_or(0);
            self.gang = Some(PodGroup { min_member, ..PodGroup::default() });
        }
        self.read_scheduling(spec.get("scheduling"), pods)?;
        for (flag, of) in [(spec.get("suspend"), job), (object.get("spec").get("suspend"), object)] {
            if flag.flag()? {
                self.suspend(flag, of);
            }
        }
        Ok(())
    }

    fn read_scheduling(&mut self, scheduling: Field, pods: u32) -> Result<()> {
        scheduling.known(&["schedulingPolicy", "schedulingConstraints", "disruptionMode", "resourceClaims"])?;
        let gang = scheduling.get("schedulingPolicy").known(&["basic", "gang"])?.get("gang").known(&["minCount"])?;
        if gang.is_set() {
            self.gang.get_or_insert_default().min_member = gang.get("minCount").integer(1..=MOST)?.unwrap_or(pods);
        }
        // Without a gang policy, a group is only what keeps the pods in one domain.
        let loose = || PodGroup { min_member: 1, ..PodGroup::default() };
        let mut topology = None;
        topology_markers::native(scheduling.get("schedulingConstraints"), &mut topology)?;
        if topology.is_some() {
            self.gang.get_or_insert_with(loose).topology = topology;
        }
        if scheduling.get("resourceClaims").items()?.next().is_some() {
            let problem = "a Job's own resourceClaims are unsupported; name the claim in its template";
            self.gang.get_or_insert_with(loose).unsupported.push(problem.into());
        }
        if scheduling.get("disruptionMode").get("all").is_set() {
            scheduling.get("disruptionMode").warn("is not used: members past the minimum may be evicted alone");
        }
        Ok(())
    }
}

fn replicas(spec: Field) -> Result<u32> {
    Ok(spec.get("replicas").integer(0..=MOST)?.unwrap_or(1))
}
