//! Services and controllers, for the pods that they select.

use berth_engine::{Key, PodSelection, Selector};

use crate::common::{label_selector, labels};
use crate::error::Result;
use crate::syntax::Field;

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

pub(crate) fn selection(key: Key, object: Field) -> Result<PodSelection> {
    Ok(PodSelection { key, selector: label_selector(object.get("spec").get("selector").required()?)? })
}
