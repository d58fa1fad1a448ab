//! Gathers the objects of any number of documents into one input.

mod workloads;

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use berth_engine::{Key, Kind, Name, Object, ObjectRef, Pod, PodGroup};
use berth_memory::Exhausted;
use foldhash::HashMap;

use self::workloads::Workloads;
use crate::common::METADATA_FIELDS;
use crate::error::{Error, Result, quoted};
use crate::kinds::{self, DeviceReader, unread_device_type};
use crate::limits::{MAX_OBJECTS, MAX_WARNINGS};
use crate::meter::{Meter, OBJECT_BYTES, device_bytes, pod_bytes};
use crate::names::{Rule, name_suffix, validate_name, validate_namespace};
use crate::pod::{self, Specs};
use crate::syntax::{self, Field};
use crate::workloads::{Controller, WorkloadKind, WorkloadKinds};
use crate::{Manifests, Options, Refusal, Source, gang_markers};

/// Kubernetes cuts a `generateName` to this, and adds five characters.
const LONGEST_PREFIX: usize = 58;

#[derive(Clone, Copy, Default)]
struct Type<'a> {
    api_version: &'a str,
    kind: &'a str,
}

impl<'a> Type<'a> {
    /// An item of a typed list has the list's type.
    fn of(object: Field<'a>, inherited: Self) -> Result<Self> {
        let own = |key, inherited| object.get(key).text().map(|text| if text.is_empty() { inherited } else { text });
        Ok(Self { api_version: own("apiVersion", inherited.api_version)?, kind: own("kind", inherited.kind)? })
    }

    /// `None` where the object does not say.
    fn group(self) -> Option<&'a str> {
        (!self.api_version.is_empty()).then(|| self.api_version.split_once('/').map_or("", |(group, _)| group))
    }

    /// The proper name of a kind that Berth reads.
    fn known_name(self, described: &WorkloadKinds) -> Option<&str> {
        let stored = kinds::find(self.kind, self.group()).map(|(name, _)| name);
        let is_description =
            || self.kind.eq_ignore_ascii_case(WorkloadKind::KIND) && self.group().is_none_or(|it| it == "berth.dev");
        (stored.or_else(|| is_description().then_some(WorkloadKind::KIND)))
            .or_else(|| Controller::named(self.kind, self.group(), described).map(Controller::name))
    }

    /// A misspelt kind is an error. Otherwise it would be skipped as unknown.
    fn check_spelling(self, described: &WorkloadKinds) -> Result<(), String> {
        if self.kind.is_empty() {
            return Err("is required".into());
        }
        if !self.kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(format!("{} is not a kind: use ASCII letters and digits", quoted(self.kind)));
        }
        self.known_name(described)
            .filter(|name| *name != self.kind)
            .map_or(Ok(()), |name| Err(format!("is spelt {name}")))
    }

    fn stored_kind(self) -> Option<Kind> {
        kinds::find(self.kind, self.group()).map(|(_, kind)| kind)
    }
}

#[derive(Default)]
pub(crate) struct Reader<'a> {
    options: Options<'a>,
    file: &'a str,
    /// Objects read from this file so far. An error about an object without a name gives its number.
    position: usize,
    read: Manifests,
    specs: Specs,
    devices: DeviceReader,
    pod_positions: HashMap<Key, usize>,
    object_positions: HashMap<ObjectRef, usize>,
    workloads: Workloads<'a>,
    /// The gangs that pods' markers stand for.
    declared: BTreeMap<Key, PodGroup>,
    /// Objects read from earlier files, which tells generated names apart.
    earlier: usize,
    /// How many objects of this file were skipped, by the reason.
    skipped: BTreeMap<String, usize>,
    more_warnings: bool,
}

impl<'a> Reader<'a> {
    pub(crate) fn read(sources: &[Source<'a>], options: Options<'a>) -> Result<Manifests, Error> {
        let mut reader = Self { options, ..Self::default() };
        sources.iter().try_for_each(|source| reader.source(source))?;
        if reader.workloads.has_late_kind {
            reader = Self { options, workloads: Workloads::knowing(reader.workloads.kinds), ..Self::default() };
            sources.iter().try_for_each(|source| reader.source(source))?;
        }
        reader.finish()
    }

    fn source(&mut self, source: &Source<'a>) -> Result<(), Error> {
        self.earlier += self.position;
        (self.file, self.position) = (source.name, 0);
        self.meter(|meter| meter.open(source.bytes))?;
        let mut is_empty = true;
        let mut read = |document: Field| {
            is_empty &= !document.is_set();
            let (pods, objects) = (self.read.input.pods.len(), self.read.input.objects.len());
            let others = self.other_objects();
            self.document(document, Type::default())?;
            Ok(self.meter(|meter| {
                let pods: usize = self.read.input.pods[pods..].iter().map(pod_bytes).sum();
                let devices: usize = self.read.input.objects[objects..].iter().map(device_bytes).sum();
                meter.keep(document.document_bytes() + pods + devices + (self.other_objects() - others) * OBJECT_BYTES)
            })?)
        };
        syntax::for_each_document(source.bytes, &mut read).map_err(|error| error.in_file(source.name))?;
        if is_empty {
            self.warn(Error::invalid("", "the file is empty"));
        }
        for (note, count) in std::mem::take(&mut self.skipped) {
            self.warn(Error::invalid("", format!("skipped {count} of {note}")));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Manifests, Error> {
        self.meter(Meter::close)?;
        for (key, group) in std::mem::take(&mut self.declared) {
            self.add_unless_given(Object::PodGroup(PodGroup { key, ..group })).map_err(|error| *error)?;
        }
        self.expand_workloads()?;
        if self.more_warnings {
            self.read.warnings.push(format!("only the first {MAX_WARNINGS} warnings are shown"));
        }
        Ok(self.read)
    }

    fn document(&mut self, document: Field, inherited: Type) -> Result<()> {
        if document.is_list() {
            return document.objects()?.try_for_each(|item| self.document(item.rooted(), inherited));
        }
        if !document.is_set() || (document.size() == 1 && document.entries().is_ok()) {
            return Ok(());
        }
        let type_ = Type::of(document, inherited);
        let items = document.get("items");
        if let Ok(list) = type_
            && (items.is_list()
                || list.kind == "List"
                || (list.kind.ends_with("List") && !document.get("spec").is_set()))
        {
            let kind = list.kind.strip_suffix("List").unwrap_or("");
            let inherited = if kind.is_empty() { Type::default() } else { Type { kind, ..list } };
            return items.objects()?.try_for_each(|item| self.document(item.rooted(), inherited));
        }

        self.position += 1;
        let known_type = type_.as_ref().copied().unwrap_or_default();
        let result = type_.and_then(|type_| self.object(document, type_));
        let warnings = document.take_warnings();
        let Err(error) = result else {
            for warning in warnings {
                self.warn(warning.in_object(self.describe(document, known_type)));
            }
            return Ok(());
        };
        let mut error = error.with_likely_cause(&warnings).in_object(self.describe(document, known_type));
        if !self.options.skip_invalid || self.is_full() {
            return Err(error.into());
        }
        let object = known_type.stored_kind().and_then(|kind| self.reference(kind, document).ok());
        let pod = object.as_ref().filter(|it| it.kind == Kind::Pod && !self.pod_positions.contains_key(&it.key));
        if let Some(occupant) = pod.and_then(|pod| pod::occupant(pod.key.clone(), document)) {
            error.problem += "; it counts on its node for the requests that could be read";
            self.add_pod(occupant)?;
        }
        self.read.refused.push(Refusal { object, error: error.in_file(self.file) });
        Ok(())
    }

    fn object(&mut self, object: Field, type_: Type) -> Result<()> {
        object.get("kind").check(type_.check_spelling(&self.workloads.kinds))?;
        let unread = unread_device_type(type_.api_version, type_.kind);
        let stored = type_.stored_kind().filter(|_| unread.is_none());
        let may_be_workload =
            stored.is_none_or(|it| matches!(it, Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet));
        let is_workload = self.options.expand_workloads && may_be_workload && self.read_workload(object, type_)?;
        match stored {
            Some(kind) => {
                object.get("metadata").known(METADATA_FIELDS)?;
                let key = self.reference(kind, object)?.key;
                let group = type_.group().unwrap_or("");
                match kinds::read(kind, type_.kind, group, key.clone(), object, &mut self.devices)? {
                    Some(object) => self.add_object(object),
                    None => self.read_pod(key, object),
                }
            }
            None if is_workload => Ok(()),
            None => {
                let why = match type_.known_name(&self.workloads.kinds).filter(|_| unread.is_none()) {
                    Some(WorkloadKind::KIND) => "it is not stored; give it to plan or schedule with its objects",
                    Some(_) => "only plan and schedule turn it into pods",
                    None => unread.unwrap_or("Berth does not read it"),
                };
                let note = format!("kind {} in {}: {why}", quoted(type_.kind), quoted(type_.api_version));
                if self.skipped.len() <= MAX_WARNINGS || self.skipped.contains_key(&note) {
                    *self.skipped.entry(note).or_default() += 1;
                }
                Ok(())
            }
        }
    }

    fn read_pod(&mut self, key: Key, object: Field) -> Result<()> {
        let pod = pod::read(key, object, &mut self.specs, self.options.reports)?;
        if let Some(group) = pod.group().filter(|_| !self.options.reports)
            && let Some(declared) = gang_markers::read(object.get("metadata"), object.get("spec"))?.declared
        {
            let (known, own) = (self.declared.entry(group).or_insert(declared.clone()), declared.min_member);
            if known.min_member != own {
                let problem = format!(
                    "gives its gang a minimum of {own}, and another member {}; the larger counts",
                    known.min_member
                );
                object.get("metadata").warn(problem);
                *known = std::cmp::max_by_key(known.clone(), declared, |group| group.min_member);
            }
        }
        self.add_pod(pod)
    }

    fn reference(&self, kind: Kind, object: Field) -> Result<ObjectRef> {
        Ok(ObjectRef { kind, key: self.key(object, kind.is_namespaced(), kinds::name_rule(kind))? })
    }

    fn key(&self, object: Field, namespaced: bool, rule: Rule) -> Result<Key> {
        let metadata = object.get("metadata");
        let name = match metadata.get("generateName") {
            prefix if prefix.is_set() && metadata.get("name").text()?.is_empty() => {
                self.generated_name(prefix, rule)?
            }
            _ => metadata.get("name").name(rule)?,
        };
        if !namespaced {
            return Ok(Key::global(name));
        }
        let namespace = metadata.get("namespace").optional_name(validate_namespace)?;
        Ok(Key::new(namespace.unwrap_or_else(|| self.options.namespace.into()), name))
    }

    fn generated_name(&self, prefix: Field, rule: Rule) -> Result<Name> {
        if !self.options.expand_workloads {
            return Err(prefix.invalid("counts only in plan, schedule and estimate; give a name"));
        }
        let hash =
            xxhash_rust::xxh3::xxh3_64_with_seed(&(self.earlier + self.position).to_le_bytes(), self.options.name_seed);
        let name =
            format!("{}{}", prefix.text()?.chars().take(LONGEST_PREFIX).collect::<String>(), name_suffix(hash, 5));
        prefix.check(rule(&name))?;
        Ok(name.into())
    }

    /// What an error calls an object: its kind and name, or its position if it lacks them.
    fn describe(&self, object: Field, type_: Type) -> String {
        let key = match type_.stored_kind() {
            Some(kind) => self.reference(kind, object).map(|reference| reference.key),
            None => self.key(object, true, validate_name),
        };
        let is_kind =
            |kind: &&str| !kind.is_empty() && kind.len() <= 63 && kind.bytes().all(|it| it.is_ascii_alphanumeric());
        let given = Some(type_.kind).filter(|kind| is_kind(kind) && key.is_ok());
        match (type_.known_name(&self.workloads.kinds).or(given), key) {
            (Some(kind), Ok(key)) => format!("{kind} {key}"),
            (Some(kind), Err(_)) => format!("{kind} (object {})", self.position),
            (None, _) => format!("object {}", self.position),
        }
    }

    fn warn(&mut self, warning: Error) {
        if self.read.warnings.len() >= MAX_WARNINGS {
            self.more_warnings = true;
            return;
        }
        let warning = warning.in_file(self.file).to_string();
        if !self.read.warnings.contains(&warning) {
            self.read.warnings.push(warning);
        }
    }

    fn meter(&self, count: impl FnOnce(&Meter<'a>) -> Result<(), Exhausted>) -> Result<(), Error> {
        Ok(self.options.meter.map_or(Ok(()), count)?)
    }

    fn other_objects(&self) -> usize {
        self.read.input.objects.len() + self.workloads.len() + self.declared.len() + self.read.refused.len()
    }

    fn is_full(&self) -> bool {
        self.read.input.pods.len() > self.options.max_pods || self.other_objects() > MAX_OBJECTS
    }

    fn check_room(&self) -> Result<()> {
        if self.is_full() { Err(self.too_many().into()) } else { Ok(()) }
    }

    fn too_many(&self) -> Error {
        Error::limit(format!("a request may have {} pods and {MAX_OBJECTS} other objects", self.options.max_pods))
    }

    fn add_pod(&mut self, pod: Pod) -> Result<()> {
        add_once(&mut self.pod_positions, &mut self.read.input.pods, pod.key.clone(), pod, PartialEq::eq)?;
        self.check_room()
    }

    fn add_object(&mut self, object: Object) -> Result<()> {
        if let Object::Queue(queue) = &object
            && let Some(position) = self.object_positions.get(&object.reference())
            && matches!(&self.read.input.objects[*position], Object::Queue(earlier) if earlier.source != queue.source)
        {
            let problem = "is also that of another kind of queue; all queues and cohorts share one set of names";
            return Err(Error::invalid("metadata.name", problem).into());
        }
        add_once(&mut self.object_positions, &mut self.read.input.objects, object.reference(), object, PartialEq::eq)?;
        self.check_room()
    }

    fn add_unless_given(&mut self, object: Object) -> Result<()> {
        if self.object_positions.contains_key(&object.reference()) { Ok(()) } else { self.add_object(object) }
    }
}

/// Overlapping dumps repeat objects, which is harmless while the copies agree.
fn add_once<K: Eq + std::hash::Hash, T>(
    positions: &mut HashMap<K, usize>,
    items: &mut Vec<T>,
    key: K,
    item: T,
    same: impl Fn(&T, &T) -> bool,
) -> Result<()> {
    match positions.entry(key) {
        Entry::Occupied(earlier) if same(&items[*earlier.get()], &item) => {}
        Entry::Occupied(_) => return Err(Error::invalid("", "is given twice, with different contents").into()),
        Entry::Vacant(position) => {
            position.insert(items.len());
            items.push(item);
        }
    }
    Ok(())
}
