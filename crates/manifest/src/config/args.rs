//! The entries of `pluginConfig`.

use std::time::Duration;

use berth_engine::{
    AllocatableMode, BorrowerOrder, Borrowers, FitStrategy, Labels, Lending, Name, Plugin, PluginArgs, QueueOrder,
    QueuePolicy,
};

use crate::common::node_affinity;
use crate::error::{Result, quoted, suggestion};
use crate::limits::MAX_RESOURCES;
use crate::names::validate_label_key;
use crate::pod::spread_constraints;
use crate::syntax::Field;

/// Berth's own entry. kube-scheduler ignores the arguments of a plugin that it does not run.
const BATCH_QUEUE: &str = "BatchQueue";
/// The keys that version 0.1 reads. It refuses any other.
const FIRST_BATCH_QUEUE_KEYS: [&str; 5] = ["apiVersion", "kind", "order", "holdAfterSeconds", "backfill"];

pub(super) fn read(list: Field) -> Result<(PluginArgs, Option<QueuePolicy>)> {
    let (mut args, mut queue, mut seen) = (PluginArgs::default(), None, Vec::new());
    for entry in list.items()? {
        let name = entry.only(&["name", "args"])?.get("name").required()?.text()?;
        if seen.contains(&name) {
            return Err(entry.get("name").invalid(format!("{name} is configured twice")));
        }
        seen.push(name);
        let field = entry.get("args");
        match name {
            "NodeResourcesFit" => fit(field, &mut args)?,
            "NodeResourcesBalancedAllocation" => balanced(field, &mut args)?,
            "NodeResourcesAllocatable" => allocatable(field, &mut args)?,
            "NodeAffinity" => {
                args.node_affinity.added =
                    only(field, &["addedAffinity"])?.get("addedAffinity").strictly(node_affinity)?
            }
            "PodTopologySpread" => spread(field, &mut args)?,
            "InterPodAffinity" => affinity(field, &mut args)?,
            BATCH_QUEUE => queue = Some(batch_queue(field)?),
            _ if Plugin::named(name).is_some() => check_unused(name, field)?,
            _ => {
                let hint = suggestion(name, Plugin::all().map(Plugin::name).chain([BATCH_QUEUE]));
                return Err(entry.get("name").invalid(format!("unknown plugin {}{hint}", quoted(name))));
            }
        }
        field.get("kind").choice(&[(format!("{name}Args").as_str(), ())])?;
    }
    Ok((args, queue))
}

pub(crate) fn first_sharing_setting(document: Field) -> Result<Option<String>> {
    for profile in document.get("profiles").items()? {
        for entry in profile.get("pluginConfig").items()? {
            if entry.get("name").text()? == BATCH_QUEUE
                && let Some((key, _)) =
                    entry.get("args").entries()?.find(|(key, _)| !FIRST_BATCH_QUEUE_KEYS.contains(key))
            {
                return Ok(Some(key.into()));
            }
        }
    }
    Ok(None)
}

fn only<'a>(args: Field<'a>, keys: &[&str]) -> Result<Field<'a>> {
    args.only(&[keys, &["apiVersion", "kind"]].concat())
}

/// `None` for an empty list, which means the default. A weight that is omitted or 0 is 1.
fn weighted_resources(list: Field, heaviest: i64) -> Result<Option<Vec<(Name, i64)>>> {
    if list.items()?.count() > MAX_RESOURCES {
        return Err(list.past_limit(format!("names more than {MAX_RESOURCES} resources")));
    }
    let resources = list.list(|field| {
        let name = field.only(&["name", "weight"])?.get("name").name(validate_label_key)?;
        Ok((name, field.get("weight").integer(0..=heaviest)?.unwrap_or(1).max(1)))
    })?;
    Ok((!resources.is_empty()).then_some(resources))
}

fn fit(field: Field, args: &mut PluginArgs) -> Result<()> {
    only(field, &["scoringStrategy", "ignoredResources", "ignoredResourceGroups"])?;
    args.fit.ignored_resources = field.get("ignoredResources").list(|name| name.name(validate_label_key))?;
    args.fit.ignored_resource_groups = field.get("ignoredResourceGroups").list(|group| match group.text()? {
        text if text.contains('/') => Err(group.invalid("a resource group is the part before the '/'")),
        _ => group.name(validate_label_key),
    })?;

    let strategy = field.get("scoringStrategy").only(&["type", "resources", "requestedToCapacityRatio"])?;
    if !strategy.is_set() {
        return Ok(());
    }
    let ratio = strategy.get("requestedToCapacityRatio").only(&["shape"])?;
    let points = ratio.optional(|ratio| shape(ratio.get("shape")))?;
    let types = [
        ("LeastAllocated", Some(&FitStrategy::LeastAllocated)),
        ("MostAllocated", Some(&FitStrategy::MostAllocated)),
        ("RequestedToCapacityRatio", None),
    ];
    args.fit.strategy = match strategy.get("type").required_choice(&types)? {
        Some(plain) => plain.clone(),
        None => {
            FitStrategy::RequestedToCapacityRatio(points.ok_or_else(|| ratio.invalid("is required for this type"))?)
        }
    };
    if let Some(resources) = weighted_resources(strategy.get("resources"), 100)? {
        args.fit.resources = resources;
    }
    Ok(())
}

fn shape(list: Field) -> Result<Vec<(u8, u8)>> {
    let mut last = None;
    let points = list.list(|point| {
        let utilization = point.only(&["utilization", "score"])?.get("utilization").integer(0..=100)?.unwrap_or(0);
        if last.replace(utilization).is_some_and(|last| last >= utilization) {
            return Err(point.get("utilization").invalid("must be more than that of the point before"));
        }
        Ok((utilization, point.get("score").integer(0..=10)?.unwrap_or(0)))
    })?;
    if points.is_empty() { Err(list.invalid("needs at least one point")) } else { Ok(points) }
}

fn balanced(field: Field, args: &mut PluginArgs) -> Result<()> {
    let list = only(field, &["resources"])?.get("resources");
    if let Some(resources) = weighted_resources(list, 1)? {
        args.balanced.resources.clear();
        for (name, _) in resources {
            if args.balanced.resources.contains(&name) {
                return Err(list.invalid(format!("names {name} twice")));
            }
            args.balanced.resources.push(name);
        }
    }
    Ok(())
}

fn allocatable(field: Field, args: &mut PluginArgs) -> Result<()> {
    only(field, &["mode", "resources"])?;
    let modes = [("Least", AllocatableMode::Least), ("Most", AllocatableMode::Most)];
    args.allocatable.mode = field.get("mode").choice(&modes)?.unwrap_or(AllocatableMode::Least);
    if let Some(resources) = weighted_resources(field.get("resources"), i32::MAX.into())? {
        args.allocatable.resources = resources;
    }
    Ok(())
}

fn spread(field: Field, args: &mut PluginArgs) -> Result<()> {
    let list = only(field, &["defaultingType", "defaultConstraints"])?.get("defaultConstraints");
    if let Some(selector) =
        list.items()?.map(|it| it.get("labelSelector")).find(|it| it.entries().is_ok() && it.is_set())
    {
        return Err(selector.invalid("must be left out: it comes from each pod's Services and controller"));
    }
    let constraints = list.strictly(|list| spread_constraints(list, &Labels::default()))?;
    let is_list = field.get("defaultingType").choice(&[("System", false), ("List", true)])?.unwrap_or(false);
    if !is_list && !constraints.is_empty() {
        return Err(field.get("defaultingType").invalid("must be List when there are defaultConstraints"));
    }
    args.spread.default_constraints = is_list.then_some(constraints);
    Ok(())
}

fn affinity(field: Field, args: &mut PluginArgs) -> Result<()> {
    only(field, &["hardPodAffinityWeight", "ignorePreferredTermsOfExistingPods"])?;
    args.pod_affinity.hard_weight = field.get("hardPodAffinityWeight").integer(0..=100)?.unwrap_or(1);
    args.pod_affinity.ignore_preferred_terms_of_existing_pods =
        field.get("ignorePreferredTermsOfExistingPods").flag()?;
    Ok(())
}

fn batch_queue(field: Field) -> Result<QueuePolicy> {
    #[rustfmt::skip]
    only(field, &[
        "order", "holdAfterSeconds", "maxHolds", "backfill", "lendHeldRoomTo", "borrowers", "nominationTimeoutSeconds",
        "replacementTimeoutSeconds", "usageHalfLifeSeconds", "restartCostSeconds", "evictionBudget",
        "shareTolerancePercent", "borrowerHoldAfterSeconds", "borrowerOrder", "maxMovedPods", "nodeLossTimeoutSeconds",
    ])?;
    let default = QueuePolicy::default();
    let orders = [("Priority", QueueOrder::Priority), ("FairShare", QueueOrder::FairShare)];
    let lendings = [("LowerPriority", Lending::LowerPriority), ("SamePriority", Lending::SamePriority)];
    let borrowers = [("AnyJob", Borrowers::AnyJob), ("LatestJobs", Borrowers::LatestJobs)];
    let borrower_orders =
        [("OldestFirst", BorrowerOrder::OldestFirst), ("ShortestFirst", BorrowerOrder::ShortestFirst)];
    let seconds =
        |key, least| field.get(key).integer(least..=i32::MAX as u64).map(|seconds| seconds.map(Duration::from_secs));
    let seconds_or_off = |key| -> Result<_> {
        Ok(field.get(key).integer(-1..=i32::MAX)?.map(|seconds| u64::try_from(seconds).ok().map(Duration::from_secs)))
    };
    Ok(QueuePolicy {
        order: field.get("order").choice(&orders)?.unwrap_or(default.order),
        hold_after: seconds_or_off("holdAfterSeconds")?.unwrap_or(default.hold_after),
        borrower_hold_after: seconds("borrowerHoldAfterSeconds", 0)?.unwrap_or(default.borrower_hold_after),
        max_holds: field.get("maxHolds").integer(1..=64)?.unwrap_or(default.max_holds),
        backfill: field.get("backfill").optional(Field::flag)?.unwrap_or(default.backfill),
        lend_held_room_to: field.get("lendHeldRoomTo").choice(&lendings)?.unwrap_or(default.lend_held_room_to),
        borrowers: field.get("borrowers").choice(&borrowers)?.unwrap_or(default.borrowers),
        borrower_order: field.get("borrowerOrder").choice(&borrower_orders)?.unwrap_or(default.borrower_order),
        nomination_timeout: seconds("nominationTimeoutSeconds", 1)?.unwrap_or(default.nomination_timeout),
        replacement_timeout: seconds_or_off("replacementTimeoutSeconds")?.unwrap_or(default.replacement_timeout),
        node_loss_timeout: seconds_or_off("nodeLossTimeoutSeconds")?.unwrap_or(default.node_loss_timeout),
        usage_half_life: seconds("usageHalfLifeSeconds", 0)?.filter(|span| !span.is_zero()),
        restart_cost: seconds("restartCostSeconds", 0)?.unwrap_or(default.restart_cost),
        eviction_budget: field.get("evictionBudget").integer(0..=1000)?.filter(|count| *count > 0),
        share_tolerance_percent: field
            .get("shareTolerancePercent")
            .integer(0..=100)?
            .unwrap_or(default.share_tolerance_percent),
        max_moved_pods: field.get("maxMovedPods").integer(0..=64)?.unwrap_or(default.max_moved_pods),
    })
}

/// Arguments that change none of Berth's answers.
fn check_unused(plugin: &str, field: Field) -> Result<()> {
    const ANY: i64 = i64::MAX;
    let (numbers, others): (&[(&str, i64)], &[&str]) = match plugin {
        "DefaultPreemption" => (&[("minCandidateNodesPercentage", 100), ("minCandidateNodesAbsolute", ANY)], &[]),
        "VolumeBinding" => (&[("bindTimeoutSeconds", ANY)], &["shape"]),
        "DynamicResources" => (&[], &["filterTimeout"]),
        "CapacityScheduling" => (&[], &["kubeConfigPath"]),
        "Coscheduling" => (
            &[
                ("permitWaitingTimeSeconds", ANY),
                ("podGroupBackoffSeconds", ANY),
                ("podGroupRejectPercentage", 100),
                ("deniedPGExpirationTimeSeconds", ANY),
            ],
            &["kubeConfigPath", "kubeMaster"],
        ),
        _ => (&[], &[]),
    };
    only(field, &numbers.iter().map(|(key, _)| *key).chain(others.iter().copied()).collect::<Vec<_>>())?;
    for (key, most) in numbers {
        field.get(key).integer(0..=*most)?;
    }
    for key in others {
        match field.get(key) {
            points if *key == "shape" && points.is_set() => {
                shape(points)?;
                points.warn("is not used: scoring by storage capacity is off, as in Kubernetes 1.34");
            }
            other => _ = other.text()?,
        }
    }
    Ok(())
}
