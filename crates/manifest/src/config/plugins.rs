//! Works out which plugins run at each extension point, in what order and with what weight.

use std::num::NonZeroU32;

use berth_engine::{Plugin, Point, Profile};

use crate::error::{Result, quoted, suggestion};
use crate::syntax::Field;

#[derive(Clone, Copy)]
struct Entry<'a> {
    plugin: &'static Plugin,
    weight: NonZeroU32,
    field: Field<'a>,
}

/// An `enabled` and a `disabled` list.
struct Set<'a> {
    enabled: Vec<Entry<'a>>,
    disabled: Vec<&'a str>,
}

impl<'a> Set<'a> {
    fn read(field: Field<'a>) -> Result<Self> {
        field.only(&["enabled", "disabled"])?;
        let mut enabled: Vec<Entry> = Vec::new();
        for field in field.get("enabled").items()? {
            let name = field.only(&["name", "weight"])?.get("name");
            let plugin = name.check(find(name.required()?.text()?))?;
            if lists(&enabled, plugin) {
                return Err(name.invalid(format!("{plugin:?} is enabled twice")));
            }
            // Omitted or 0 means 1, and not the default profile's weight.
            let weight = field.get("weight").integer(0..=i32::MAX as u32)?.and_then(NonZeroU32::new);
            enabled.push(Entry { plugin, weight: weight.unwrap_or(NonZeroU32::MIN), field: name });
        }
        let disabled = field.get("disabled").list(|field| {
            field.only(&["name", "weight"])?.get("weight").integer(i32::MIN..=i32::MAX)?;
            let name = field.get("name").required()?.text()?;
            if name != "*"
                && let Err(problem) = find(name)
            {
                field.get("name").warn(problem);
            }
            Ok(name)
        })?;
        Ok(Self { enabled, disabled })
    }

    fn disables(&self, plugin: &Plugin) -> bool {
        self.disabled.iter().any(|name| *name == "*" || *name == plugin.name())
    }
}

fn find(name: &str) -> Result<&'static Plugin, String> {
    let unknown = || format!("unknown plugin {}{}", quoted(name), suggestion(name, Plugin::all().map(Plugin::name)));
    Plugin::named(name).ok_or_else(unknown)
}

fn lists(entries: &[Entry], plugin: &Plugin) -> bool {
    entries.iter().any(|entry| entry.plugin == plugin)
}

/// Fills an empty profile.
pub(super) fn resolve(field: Field, mut profile: Profile) -> Result<Profile> {
    let names = Point::ALL.map(|point| point.to_string());
    let mut keys: Vec<&str> = names.iter().map(String::as_str).chain(["multiPoint"]).collect();
    if field.get("normalizeScore").is_set() {
        field.get("normalizeScore").warn("normalizeScore is ignored: normalising is part of each score plugin");
        keys.push("normalizeScore");
    }
    field.only(&keys)?;

    let everywhere = multi_point(field.get("multiPoint"))?;
    for (point, name) in Point::ALL.into_iter().zip(&names) {
        let set = Set::read(field.get(name))?;
        let offered = everywhere.iter().filter(|entry| entry.plugin.runs_at(point) && !set.disables(entry.plugin));
        let offered: Vec<Entry> = offered.copied().collect();
        // An entry that overrides one of multiPoint's takes its place; running both would score twice.
        let (overrides, rest): (Vec<Entry>, Vec<Entry>) = set.enabled.iter().partition(|it| lists(&offered, it.plugin));
        let inherited = offered.iter().filter(|entry| !lists(&overrides, entry.plugin));
        for entry in overrides.iter().chain(inherited).chain(&rest) {
            entry.field.check(profile.enable(point, entry.plugin, entry.weight).map_err(|error| error.to_string()))?;
        }
    }
    if profile.at(Point::QueueSort).is_empty() {
        return Err(field.get("queueSort").invalid("a queue sort plugin is required; enable PrioritySort"));
    }
    if profile.at(Point::Bind).is_empty() {
        return Err(field.get("bind").invalid("a bind plugin is required; enable DefaultBinder"));
    }
    Ok(profile)
}

/// The default plugins that are left, each in its place, and then the added ones.
fn multi_point(field: Field<'_>) -> Result<Vec<Entry<'_>>> {
    let set = Set::read(field)?;
    let configured = |plugin: &'static Plugin| {
        let own = set.enabled.iter().find(|entry| entry.plugin == plugin);
        own.copied().unwrap_or(Entry { plugin, weight: plugin.default_weight(), field })
    };
    let mut entries: Vec<_> = Plugin::defaults().filter(|plugin| !set.disables(plugin)).map(configured).collect();
    let added: Vec<Entry> = set.enabled.iter().filter(|entry| !lists(&entries, entry.plugin)).copied().collect();
    entries.extend(added);
    Ok(entries)
}
