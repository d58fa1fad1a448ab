//! Kueue's ClusterQueue, Cohort, LocalQueue and ResourceFlavor.

use berth_engine::{
    Key, LocalQueue, Name, Operator, Queue, QueueSource, Quota, Requirement, ResourceFlavor, Selector, format_amount,
};

use super::{NO_STRICT_ORDER, foreign_spec, parent, warn_if_given, warn_unless, weight};
use crate::common::{fractional_quantity, label_selector, labels};
use crate::error::{Result, quoted};
use crate::names::{validate_label_key, validate_name};
use crate::syntax::Field;

pub(in crate::kinds) const GROUP: &str = "kueue.x-k8s.io";
pub(in crate::kinds) const CLUSTER_QUEUE: &str = "ClusterQueue";
pub(in crate::kinds) const COHORT: &str = "Cohort";

const BY_SCORE: &str = "a job's flavor is that of the best node on which it has quota";

pub(super) fn cluster_queue(name: Name, object: Field) -> Result<Queue> {
    #[rustfmt::skip]
    let spec = foreign_spec(object, &[
        "resourceGroups", "cohortName", "cohort", "queueingStrategy", "namespaceSelector", "flavorFungibility",
        "preemption", "admissionChecks", "admissionChecksStrategy", "admissionScope", "stopPolicy", "fairSharing",
    ])?;
    let cohort = spec.get("cohortName").or(spec.get("cohort"));
    if cohort.text()? == name {
        return Err(cohort.invalid("is the ClusterQueue's own name; in Berth a cohort is a queue, and needs another"));
    }
    let mut queue = Queue {
        parent: parent(cohort, &name)?,
        name,
        source: QueueSource::ClusterQueue,
        weight_millis: fair_weight(spec)?,
        namespace_selector: namespace_selector(spec.get("namespaceSelector"))?,
        paused: is_stopped(spec)?,
        ..Queue::default()
    };
    read_quotas(spec, &mut queue)?;
    warn_of_policies(spec, queue.parent.is_some())?;
    Ok(queue)
}

pub(super) fn cohort(name: Name, object: Field) -> Result<Queue> {
    let spec = foreign_spec(object, &["parentName", "parent", "resourceGroups", "fairSharing"])?;
    let mut queue = Queue {
        parent: parent(spec.get("parentName").or(spec.get("parent")), &name)?,
        name,
        source: QueueSource::Cohort,
        weight_millis: fair_weight(spec)?,
        ..Queue::default()
    };
    read_quotas(spec, &mut queue)?;
    Ok(queue)
}

pub(in crate::kinds) fn local_queue(key: Key, object: Field) -> Result<LocalQueue> {
    let spec = foreign_spec(object, &["clusterQueue", "stopPolicy", "fairSharing"])?;
    if fair_weight(spec)? != Queue::DEFAULT_WEIGHT_MILLIS {
        spec.get("fairSharing").get("weight").warn("is not used: only ClusterQueues and Cohorts have a weight");
    }
    Ok(LocalQueue { key, queue: spec.get("clusterQueue").name(validate_name)?, paused: is_stopped(spec)? })
}

pub(in crate::kinds) fn flavor(name: Name, object: Field) -> Result<ResourceFlavor> {
    let spec = foreign_spec(object, &["nodeLabels", "nodeTaints", "tolerations", "topologyName"])?;
    warn_if_given(spec.get("nodeTaints"), "is not used: only the taints of the nodes themselves count");
    warn_if_given(spec.get("tolerations"), "is not used: give the pods these tolerations");
    warn_if_given(spec.get("topologyName"), "is not used: a gang takes its topology from its PodGroup");
    Ok(ResourceFlavor { name, node_labels: labels(spec.get("nodeLabels"))? })
}

fn fair_weight(spec: Field) -> Result<u32> {
    Ok(weight(spec.get("fairSharing").known(&["weight"])?.get("weight"))?.unwrap_or(Queue::DEFAULT_WEIGHT_MILLIS))
}

fn is_stopped(spec: Field) -> Result<bool> {
    let policy = spec.get("stopPolicy");
    let is_stopped = policy.choice(&[("None", false), ("Hold", true), ("HoldAndDrain", true)])?;
    warn_unless(policy, &["None", "Hold"], "counts as Hold: running jobs are not evicted")?;
    Ok(is_stopped.unwrap_or(false))
}

fn namespace_selector(field: Field) -> Result<Option<Selector>> {
    if field.is_set() {
        return Ok(Some(label_selector(field)?).filter(|selector| !selector.is_empty()));
    }
    field.warn("is missing, so no namespace may use the queue; {} selects them all");
    let none = Requirement { key: "kubernetes.io/metadata.name".into(), operator: Operator::In(Vec::new()) };
    Ok(Some(Selector(vec![none])))
}

fn read_quotas(spec: Field, queue: &mut Queue) -> Result<()> {
    for group in spec.get("resourceGroups").items()? {
        group.known(&["coveredResources", "flavors"])?;
        let covered = group.get("coveredResources").list(|name| name.name(validate_label_key))?;
        let flavors = group.get("flavors");
        if queue.source == QueueSource::ClusterQueue && flavors.items()?.count() > 1 {
            flavors.warn(format!("their order is not used: {BY_SCORE}"));
        }
        flavors.items()?.try_for_each(|flavor| read_flavor_quotas(flavor, &covered, queue))?;
    }
    Ok(())
}

fn read_flavor_quotas(field: Field, covered: &[Name], queue: &mut Queue) -> Result<()> {
    let flavor = field.known(&["name", "resources"])?.get("name").name(validate_name)?;
    let (list, first) = (field.get("resources"), queue.quotas.len());
    for entry in list.items()? {
        let quota = quota(entry, &flavor, queue)?;
        if queue.quotas.iter().any(|it| it.resource == quota.resource && it.flavor == quota.flavor) {
            return Err(entry.get("name").invalid(format!("is given twice for the flavor {}", quoted(&flavor))));
        }
        if queue.quotas.len() == Queue::MOST_QUOTA_KINDS {
            return Err(entry.past_limit(format!("a queue has at most {} quotas", Queue::MOST_QUOTA_KINDS)));
        }
        queue.quotas.push(quota);
    }
    match covered.iter().find(|name| queue.quotas[first..].iter().all(|quota| quota.resource != **name)) {
        Some(name) => Err(list.invalid(format!("lacks {}, which is in coveredResources", quoted(name)))),
        None => Ok(()),
    }
}

fn quota(field: Field, flavor: &Name, queue: &Queue) -> Result<Quota> {
    field.known(&["name", "nominalQuota", "borrowingLimit", "lendingLimit"])?;
    let resource = field.get("name").name(validate_label_key)?;
    let nominal = fractional_quantity(field.get("nominalQuota").required()?, &resource)?;
    let bound = |key| {
        field.get(key).optional(|bound| match queue.parent {
            Some(_) => fractional_quantity(bound, &resource),
            None => Err(bound.invalid("needs a cohort above the queue, to borrow from or lend to")),
        })
    };
    let (borrowing, lending) = (bound("borrowingLimit")?, bound("lendingLimit")?);
    let is_cohort = queue.source == QueueSource::Cohort;
    match lending {
        Some(_) if is_cohort => field
            .get("lendingLimit")
            .warn("covers only the cohort's own nominalQuota: its members lend theirs by their own lendingLimit"),
        Some(lending) if lending > nominal => {
            let problem = format!("is more than the nominalQuota of {}", format_amount(&resource, nominal));
            return Err(field.get("lendingLimit").invalid(problem));
        }
        _ => {}
    }
    // The limit of a cohort at the top depends on its members, so the engine works it out.
    let borrowing = borrowing.or((!is_cohort && queue.parent.is_none()).then_some(0));
    Ok(Quota {
        resource,
        flavor: Some(flavor.clone()),
        reserved: lending.map_or(0, |lending| (nominal - lending).max(0)),
        deserved: nominal,
        limit: borrowing.map(|borrowing| nominal.saturating_add(borrowing)),
        ..Quota::default()
    })
}

fn warn_of_policies(spec: Field, has_cohort: bool) -> Result<()> {
    warn_unless(spec.get("queueingStrategy"), &["BestEffortFIFO"], NO_STRICT_ORDER)?;
    for key in ["admissionChecks", "admissionChecksStrategy"] {
        warn_if_given(spec.get(key), "is not used: jobs start without admission checks");
    }
    let mode = spec.get("admissionScope").known(&["admissionMode"])?.get("admissionMode");
    warn_unless(mode, &["NoAdmissionFairSharing"], "is not used: past use does not order a queue's own jobs")?;

    let fungibility = spec.get("flavorFungibility").known(&["whenCanBorrow", "whenCanPreempt", "preference"])?;
    let by_score = format!("is not used: {BY_SCORE}");
    warn_unless(fungibility.get("whenCanBorrow"), &["MayStopSearch", "Borrow"], &by_score)?;
    warn_unless(fungibility.get("whenCanPreempt"), &["TryNextFlavor"], &by_score)?;
    warn_unless(fungibility.get("preference"), &["BorrowingOverPreemption"], &by_score)?;

    let preemption =
        spec.get("preemption").known(&["withinClusterQueue", "reclaimWithinCohort", "borrowWithinCohort"])?;
    let within = preemption.get("withinClusterQueue");
    warn_unless(within, &["LowerPriority"], "is not used: a job may preempt those of lower priority")?;
    if has_cohort {
        let reclaim = preemption.get("reclaimWithinCohort");
        warn_unless(reclaim, &["Any"], "is not used: a queue takes back its nominalQuota from any borrower")?;
        let borrow = preemption.get("borrowWithinCohort").known(&["policy", "maxPriorityThreshold"])?;
        warn_unless(borrow.get("policy"), &["Never"], "is not used: every queue borrows by the same rules")?;
    }
    Ok(())
}
