//! The contract's textual names: of clusters, objects, jobs and decisions.

use berth_engine::{DecisionId, Job, Key, Kind, ObjectRef, Removal};
use berth_manifest::{validate_name, validate_namespace, validate_uid};
use berth_proto::v1;

use crate::invalid::{At as _, Invalid};

const DEFAULT: &str = "default";

fn or_default(name: &str) -> &str {
    if name.is_empty() { DEFAULT } else { name }
}

/// The cluster that a request's `cluster` field means.
pub fn cluster_name(given: &str) -> Result<&str, Invalid> {
    let name = or_default(given);
    validate_name(name).at("cluster")?;
    Ok(name)
}

/// Reads `namespace/name`. A bare name is in the namespace `default`.
pub fn parse_key(field: &str, text: &str) -> Result<Key, Invalid> {
    parse_key_in("", field, text)
}

/// As [`parse_key`], but a bare name is in `namespace`, unless that is empty.
pub fn parse_key_in(namespace: &str, field: &str, text: &str) -> Result<Key, Invalid> {
    let (namespace, name) =
        text.split_once('/').unwrap_or((if namespace.is_empty() { DEFAULT } else { namespace }, text));
    validate_namespace(namespace).at(field)?;
    validate_name(name).at(field)?;
    Ok(Key::new(namespace, name))
}

/// Formats `namespace/name` in one allocation: a large answer has many.
pub(crate) fn key(key: &Key) -> String {
    if key.namespace.is_empty() { key.name.as_str().into() } else { [&key.namespace, "/", &key.name].concat() }
}

/// Reads `pod/namespace/name` or `podgroup/namespace/name`.
pub fn parse_job(field: &str, text: &str) -> Result<Job, Invalid> {
    match text.split_once('/').and_then(|(kind, key)| Some((Kind::named(kind)?, key))) {
        Some((Kind::Pod, key)) => parse_key(field, key).map(Job::Pod),
        Some((Kind::PodGroup, key)) => parse_key(field, key).map(Job::Gang),
        _ => Err(Invalid::new(field, "must be pod/NAMESPACE/NAME or podgroup/NAMESPACE/NAME")),
    }
}

/// `<cluster>:<revision>.<position>`. It names the cluster, so that an id alone finds its decision.
pub fn decision_id(cluster: &str, id: DecisionId) -> String {
    format!("{cluster}:{}.{}", id.revision, id.position)
}

pub fn parse_decision_id<'a>(field: &str, text: &'a str) -> Result<(&'a str, DecisionId), Invalid> {
    let parse = || {
        let (cluster, place) = text.split_once(':')?;
        validate_name(cluster).ok()?;
        let (revision, position) = place.split_once('.')?;
        // Signed first, because that is the range that Postgres stores.
        let revision = revision.parse::<i64>().ok()?.try_into().ok()?;
        let position = position.parse::<i32>().ok()?.try_into().ok()?;
        Some((cluster, DecisionId { revision, position }))
    };
    parse().ok_or_else(|| Invalid::new(field, "is not a decision id; one looks like default:12.0"))
}

pub fn parse_removal(field: &str, reference: &v1::ObjectReference) -> Result<Removal, Invalid> {
    let parse = || {
        let kind = berth_manifest::kind_named(&reference.kind).ok_or_else(|| {
            let kinds: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
            Invalid::new("kind", format!("must be one of {}", kinds.join(", ")))
        })?;
        let mut namespace = reference.namespace.as_str();
        if kind.is_namespaced() {
            namespace = or_default(namespace);
            validate_namespace(namespace).at("namespace")?;
        } else if !namespace.is_empty() {
            return Err(Invalid::new("namespace", format!("a {kind} has no namespace")));
        }
        // A CSI driver's name may have capitals.
        let name = if kind == Kind::CSIDriver { &reference.name.to_ascii_lowercase() } else { &reference.name };
        validate_name(name).at("name")?;
        validate_uid(&reference.uid).at("uid")?;
        let object = ObjectRef { kind, key: Key::new(namespace, reference.name.as_str()) };
        Ok(Removal { object, uid: reference.uid.as_str().into() })
    };
    parse().map_err(|invalid| invalid.within(field))
}

pub fn parse_pod_removal(field: &str, reference: &v1::PodReference) -> Result<Removal, Invalid> {
    let key = parse_key("pod", &reference.pod).map_err(|invalid| invalid.within(field))?;
    validate_uid(&reference.uid).at(format_args!("{field}.uid"))?;
    Ok(Removal { object: ObjectRef { kind: Kind::Pod, key }, uid: reference.uid.as_str().into() })
}
