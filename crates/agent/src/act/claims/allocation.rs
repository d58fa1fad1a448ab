//! Makes a claim's `status.allocation` from the devices that Berth chose.

use std::collections::HashMap;

use serde_json::{Value, json};
use uuid::Uuid;

use super::node_selector;
use super::occupancy::Slices;
use crate::mirror::devices::Allocated;
use crate::mirror::sources::DEVICE_CLASS;
use crate::mirror::{Key, Mirror, Object, items, text};

/// A request of the claim, or the subrequest that was chosen for it.
struct Served<'a> {
    /// `REQUEST`, or `REQUEST/SUBREQUEST`.
    name: String,
    demand: &'a Value,
}

/// Fails, saying why, if the claim or the slices are no longer what Berth decided on.
pub(super) fn build(mirror: &Mirror, claim: &Object, results: &[Allocated], node: &str) -> Result<Value, String> {
    let tree = claim.tree();
    let served = served(&tree, results);
    let served = served.ok_or_else(|| format!("claim {} asks for other devices than were chosen", claim.key.name))?;

    let mut pools = HashMap::new();
    for Allocated { pool, .. } in results {
        pools.entry(pool).or_insert_with(|| Slices::of(mirror, pool));
    }
    let devices = results.iter().map(|result| {
        let device = pools.get(&result.pool).and_then(|slices| slices.device(&result.device));
        let device = device.filter(|device| result.share.is_none() || device.shareable.is_some());
        device.ok_or_else(|| format!("device {result} is no longer offered"))
    });
    let devices = devices.collect::<Result<Vec<_>, _>>()?;

    let of_request = |it: &Served| {
        let results = results.iter().filter(|result| result.request == it.name);
        results.map(|result| result_for(result, it.demand)).collect::<Vec<_>>()
    };
    let mut allocation = json!({"devices": {
        "results": served.iter().flat_map(of_request).collect::<Vec<_>>(),
        "config": config(mirror, claim, &served)?,
    }});
    if let Some(selector) = node_selector::reaching(devices.into_iter(), node) {
        allocation["nodeSelector"] = selector;
    }
    Ok(allocation)
}

/// `None` unless each request has the number of results that it asks for, and each result has a request.
fn served<'a>(claim: &'a Value, results: &[Allocated]) -> Option<Vec<Served<'a>>> {
    let count = |it: &Served| results.iter().filter(|result| result.request == it.name).count();
    let serve = |request: &'a Value| {
        let name = text(&request["name"]);
        let exact = request.get("exactly").map(|demand| Served { name: name.into(), demand });
        let choice = |demand: &'a Value| Served { name: format!("{name}/{}", text(&demand["name"])), demand };
        let chosen = exact.into_iter().chain(items(&request["firstAvailable"]).map(choice)).find(|it| count(it) > 0)?;
        let wanted = chosen.demand["count"].as_u64().unwrap_or(1);
        (chosen.demand["allocationMode"] == "All" || count(&chosen) as u64 == wanted).then_some(chosen)
    };
    let served: Vec<_> = items(&claim["spec"]["devices"]["requests"]).map(serve).collect::<Option<_>>()?;
    (served.iter().map(count).sum::<usize>() == results.len()).then_some(served)
}

fn result_for(allocated: &Allocated, demand: &Value) -> Value {
    let Allocated { request, pool, device, admin_access, share } = allocated;
    let mut result = json!({"request": request, "driver": pool.driver, "pool": pool.name, "device": device});
    if *admin_access {
        result["adminAccess"] = true.into();
    }
    // The controller that evicts for a device's taint reads them here.
    if let Some(tolerations) = demand.get("tolerations") {
        result["tolerations"] = tolerations.clone();
    }
    if let Some(share) = share {
        result["shareID"] = Uuid::new_v4().to_string().into();
        result["consumedCapacity"] = share.iter().map(|(name, amount)| (name.clone(), amount.to_string())).collect();
    }
    result
}

/// The classes' first, since a driver lets the later override the earlier.
fn config(mirror: &Mirror, claim: &Object, served: &[Served]) -> Result<Vec<Value>, String> {
    let class_of = |it: &Served| text(&it.demand["deviceClassName"]).to_owned();
    let with = |entry: &Value, field: &str, value: Value| {
        let mut entry = entry.clone();
        entry[field] = value;
        entry
    };
    let mut config = Vec::new();
    for (index, name) in served.iter().map(class_of).enumerate() {
        if served[..index].iter().any(|earlier| class_of(earlier) == name) {
            continue;
        }
        let class = mirror.get(DEVICE_CLASS, &Key::new("", &name));
        let class =
            class.as_ref().and_then(|it| it.class()).ok_or_else(|| format!("device class {name} was deleted"))?;
        let requests: Value = served.iter().filter(|it| class_of(it) == name).map(|it| it.name.as_str()).collect();
        let entries = class.config.iter().map(|entry| with(entry, "requests", requests.clone()));
        config.extend(entries.map(|entry| with(&entry, "source", "FromClass".into())));
    }
    let is_served = |name: &str| served.iter().any(|it| it.name == name || it.name.split('/').next() == Some(name));
    let applies = |entry: &&Value| entry["requests"][0].is_null() || items(&entry["requests"]).map(text).any(is_served);
    let own = claim.claim().into_iter().flat_map(|claim| &claim.config).filter(applies);
    config.extend(own.map(|entry| with(entry, "source", "FromClaim".into())));
    Ok(config)
}
