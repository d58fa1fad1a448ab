//! The ResourceClaims that a pod needs, and those that have been made for it.

use berth_engine::{ClaimSource, Name, PodClaim, SortedMap};

use crate::common::named_list;
use crate::error::{Result, quoted};
use crate::limits::MAX_CLAIMS;
use crate::names::{validate_name, validate_namespace};
use crate::syntax::Field;

pub(super) fn read(list: Field) -> Result<Vec<PodClaim>> {
    named_list(list.at_most(MAX_CLAIMS)?, "name", |name, entry| {
        entry.known(&["name", "resourceClaimName", "resourceClaimTemplateName"])?;
        let named = |key| entry.get(key).optional_name(validate_name);
        match (named("resourceClaimName")?, named("resourceClaimTemplateName")?) {
            (Some(claim), None) => Ok(PodClaim { name, source: ClaimSource::Claim(claim) }),
            (None, Some(template)) => Ok(PodClaim { name, source: ClaimSource::Template(template) }),
            _ => Err(entry.invalid("needs exactly one of resourceClaimName and resourceClaimTemplateName")),
        }
    })
}

/// A container's `resources.claims`. The pod is allocated all of its claims, whichever containers use them.
pub(super) fn check_uses(list: Field, claims: &[PodClaim]) -> Result<()> {
    list.items()?.try_for_each(|used| {
        used.known(&["name", "request"])?.get("request").optional_name(validate_namespace)?;
        let name = used.get("name").required()?.text()?;
        if claims.iter().any(|claim| claim.name == name) {
            return Ok(());
        }
        Err(used.get("name").invalid(format!("{} is not an entry of the pod's resourceClaims", quoted(name))))
    })
}

pub(super) fn generated(status: Field) -> Result<SortedMap<Name>> {
    if !status.is_set() {
        return Ok(SortedMap::new());
    }
    let claim = |field: Field| field.get("resourceClaimName").optional_name(validate_name);
    let list = status.get("resourceClaimStatuses").at_most(MAX_CLAIMS)?;
    let entries = named_list(list, "name", |name, entry| Ok((name, claim(entry)?.unwrap_or_default())))?;
    let extended = claim(status.get("extendedResourceClaimStatus"))?;
    Ok(entries.into_iter().chain(extended.map(|claim| (PodClaim::EXTENDED_RESOURCES.into(), claim))).collect())
}
