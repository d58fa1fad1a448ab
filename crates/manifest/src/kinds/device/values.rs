//! The names, amounts and lists that slices and claims share.

use berth_engine::{Name, Quantities, Quantity};

use crate::error::{Result, quoted};
use crate::names::{Rule, validate_name};
use crate::quantity::parse_exact;
use crate::syntax::Field;

/// Of a device, attributes and capacities together. Also of a counter set.
pub(super) const MOST_VALUES: usize = 32;
const MOST_CONFIGS: usize = 32;

/// A DNS subdomain, in either case.
pub(super) fn validate_driver(text: &str) -> Result<(), String> {
    if text.len() > 63 {
        return Err(format!("{} is too long: a driver's name or a domain has at most 63 characters", quoted(text)));
    }
    validate_name(text).or_else(|problem| validate_name(&text.to_ascii_lowercase()).map_err(|_| problem))
}

pub(super) fn validate_pool(text: &str) -> Result<(), String> {
    if text.len() > 253 { validate_name(text) } else { text.split('/').try_for_each(validate_name) }
}

/// The name of an attribute or capacity: an identifier, after an optional domain.
pub(super) fn validate_qualified_name(text: &str) -> Result<(), String> {
    let (domain, id) = text.split_once('/').map_or((None, text), |(domain, id)| (Some(domain), id));
    domain.map(validate_driver).transpose()?;
    let is_identifier = id.starts_with(|c: char| !c.is_ascii_digit())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_identifier && id.len() <= 32 {
        return Ok(());
    }
    let rule = "after an optional domain and '/', use at most 32 letters, digits and '_', with no digit first";
    Err(format!("{} is not a valid name: {rule}", quoted(text)))
}

pub(super) fn quantity(field: Field) -> Result<Quantity> {
    field.check(parse_exact(field.required()?.numeral()?))
}

pub(super) fn quantities(map: Field, names: Rule, read: fn(Field) -> Result<Quantity>) -> Result<Quantities> {
    let amount = |(name, value): (_, Field)| {
        value.check(names(name))?;
        Ok((name, read(value)?))
    };
    map.at_most(MOST_VALUES)?.entries()?.map(amount).collect()
}

/// They are for the driver, and are not kept.
pub(super) fn opaque_configs(list: Field, keys: &[&str]) -> Result<()> {
    list.at_most(MOST_CONFIGS)?.items()?.try_for_each(|config| {
        let opaque = config.known(keys)?.get("opaque").required()?.known(&["driver", "parameters"])?;
        opaque.get("driver").name(validate_driver)?;
        opaque.get("parameters").required().map(drop)
    })
}

/// The first field that is set and that Berth does not model, as a clause. It could restrict an allocation, so what has
/// it is never allocated.
#[derive(Clone, Default)]
pub(super) struct Unsupported(pub(super) Option<Name>);

/// Kubernetes has these, so they are not misspelt.
#[rustfmt::skip]
const UNMODELLED: &[&str] = &[
    "bindingConditions", "bindingFailureConditions", "compatibilityGroups", "derivedAttributes",
    "nodeAllocatableResourceMappings", "nodeAllocatableResources", "skipNodeOperations",
];

impl Unsupported {
    pub(super) fn note(&mut self, clause: &str) {
        self.0.get_or_insert_with(|| clause.into());
    }

    /// Notes any other key of `map`, and warns of one that Kubernetes lacks too.
    pub(super) fn known<'a>(&mut self, map: Field<'a>, keys: &[&str]) -> Result<Field<'a>> {
        let mut others = map.entries()?.filter(|(key, _)| !keys.contains(key)).peekable();
        if others.peek().is_some() {
            map.known(&[keys, UNMODELLED].concat())?;
        }
        if let Some((key, _)) = others.find(|(_, field)| field.size() > usize::from(field.is_list())) {
            self.note(&format!("the field {} is unsupported", quoted(key)));
        }
        Ok(map)
    }
}
