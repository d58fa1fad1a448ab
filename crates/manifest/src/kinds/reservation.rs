//! Berth's Reservation. Whether it can be honoured is for the engine to say.

use std::time::Duration;

use berth_engine::{AdvanceReservation, Extent, Name, ReservationEnd, ReservationSpec, Resources, Time};

use super::queue::{MOST_SECONDS, own_spec};
use crate::common::{fractional_resources, labels};
use crate::error::{Result, quoted};
use crate::names::validate_name;
use crate::quantity::validate_resource_name;
use crate::syntax::Field;

const KEYS: [&str; 9] =
    ["start", "end", "duration", "queues", "nodes", "nodeSelector", "nodeCount", "resources", "drainSeconds"];

pub(super) fn read(name: Name, object: Field) -> Result<AdvanceReservation> {
    let spec = own_spec(object, &KEYS)?;
    let start = spec.get("start").time()?;
    let drain_seconds = spec.get("drainSeconds").integer(0..=MOST_SECONDS)?;
    let spec = ReservationSpec {
        start,
        end: end(spec, start)?,
        queues: names(spec.get("queues"))?,
        node_selector: labels(spec.get("nodeSelector"))?,
        extent: extent(spec)?,
        drain_seconds: drain_seconds.unwrap_or(AdvanceReservation::DEFAULT_DRAIN_SECONDS),
    };
    Ok(AdvanceReservation { name, spec, booking: None })
}

fn end(spec: Field, start: Option<Time>) -> Result<ReservationEnd> {
    let (end, duration) = (spec.get("end"), spec.get("duration"));
    match (end.time()?, start) {
        (Some(_), _) if duration.is_set() => Err(duration.invalid("cannot be given with end")),
        (Some(time), Some(start)) if time <= start => {
            Err(end.invalid(format!("{time} is not after the start, {start}")))
        }
        (Some(time), _) => Ok(ReservationEnd::At(time)),
        (None, _) if !duration.is_set() => Err(end.invalid("is required, unless duration is given")),
        (None, _) => {
            let (text, allowed) =
                (duration.numeral()?, Duration::from_secs(1)..=Duration::from_secs(MOST_SECONDS.into()));
            let length = berth_duration::parse(text, allowed).map(|length| length.as_secs_f64().ceil() as u32);
            let problem = || format!("{} is not a duration of a second or more, such as 90m, 4h or 2d", quoted(text));
            length.map(ReservationEnd::After).ok_or_else(|| duration.invalid(problem()))
        }
    }
}

fn extent(spec: Field) -> Result<Extent> {
    let mut given = ["nodes", "nodeCount", "resources"].into_iter().filter(|key| spec.get(key).is_set());
    let (key, selector) = (given.next(), spec.get("nodeSelector"));
    if let (Some(key), Some(other)) = (key, given.next()) {
        return Err(spec.get(other).invalid(format!("cannot be given with {key}")));
    }
    match key.map(|key| (key, spec.get(key))) {
        Some(("nodes", _)) if selector.is_set() => Err(selector.invalid("cannot be given with nodes")),
        Some(("nodes", field)) => match names(field)? {
            nodes if nodes.is_empty() => Err(field.invalid("must name a node")),
            nodes => Ok(Extent::Nodes(nodes)),
        },
        Some(("nodeCount", field)) => {
            Ok(Extent::NodeCount(field.required_integer(1..=AdvanceReservation::MOST_NODES as u32)?))
        }
        Some((_, field)) => {
            let given = fractional_resources(field, validate_resource_name)?;
            let amount: Resources =
                given.iter().filter(|(_, it)| **it > 0).map(|(name, it)| (name.clone(), *it)).collect();
            if amount.is_empty() {
                Err(field.invalid("must have an amount above 0"))
            } else {
                Ok(Extent::Amount(amount))
            }
        }
        None if selector.is_set() => Ok(Extent::Matching),
        None => Err(spec.invalid("needs nodes, nodeCount, resources or nodeSelector; an empty selector is every node")),
    }
}

/// Sorted, and each once.
fn names(field: Field) -> Result<Vec<Name>> {
    let mut names = field.list(|name| name.name(validate_name))?;
    names.sort();
    names.dedup();
    Ok(names)
}
