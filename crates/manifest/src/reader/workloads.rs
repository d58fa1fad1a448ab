//! Collects workloads as they are read, and makes their pods once the whole input is known.

use berth_engine::{Key, Name};
use foldhash::{HashMap, HashSet};

use super::{Reader, Type, add_once};
use crate::error::{Error, Result};
use crate::limits::{MAX_VALUES, MAX_WARNINGS};
use crate::names::validate_name;
use crate::syntax::Field;
use crate::workloads::{Controller, Presence, Size, Workload, WorkloadKind, WorkloadKinds};

#[derive(Default)]
pub(super) struct Workloads<'a> {
    /// Each with its file.
    all: Vec<(&'a str, Workload)>,
    /// By API group, kind and key.
    positions: HashMap<(Name, Name, Key), usize>,
    pub(super) kinds: WorkloadKinds,
    has_met_other_kinds: bool,
    /// A kind was described after objects that may be of it, so they must be read again.
    pub(super) has_late_kind: bool,
}

impl Workloads<'_> {
    pub(super) fn knowing(kinds: WorkloadKinds) -> Self {
        Self { kinds, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }
}

impl Reader<'_> {
    /// Returns whether the object is work, or describes some.
    pub(super) fn read_workload(&mut self, object: Field, type_: Type) -> Result<bool> {
        if type_.known_name(&self.workloads.kinds) == Some(WorkloadKind::KIND) {
            self.workloads.has_late_kind |= self.workloads.kinds.add(object)? && self.workloads.has_met_other_kinds;
            return Ok(true);
        }
        self.workloads.has_met_other_kinds |= type_.stored_kind().is_none();
        let Some(controller) = Controller::named(type_.kind, type_.group(), &self.workloads.kinds) else {
            let holds_work = type_.kind.ends_with("Job") || object.has_list_named("containers");
            if holds_work {
                let problem =
                    "holds work, and gets no decision: Berth does not know this kind; describe it with a WorkloadKind";
                object.warn(problem);
                self.note_undecided(self.describe(object, type_));
            }
            return Ok(holds_work);
        };
        let workload = Workload::read(controller, self.key(object, true, validate_name)?, object)?;
        if workload.is_suspended {
            self.note_undecided(format!("{} {}", workload.kind, workload.key));
        }
        let key = (type_.group().unwrap_or_default().into(), workload.kind.clone(), workload.key.clone());
        add_once(&mut self.workloads.positions, &mut self.workloads.all, key, (self.file, workload), |a, b| {
            a.1 == b.1
        })?;
        self.check_room()?;
        Ok(true)
    }

    fn note_undecided(&mut self, object: String) {
        if self.read.undecided.len() < MAX_WARNINGS && !self.read.undecided.contains(&object) {
            self.read.undecided.push(object);
        }
    }

    /// Comes last: a workload whose pods are in the input is not expanded, and they may be anywhere in it.
    pub(super) fn expand_workloads(&mut self) -> Result<(), Error> {
        let all = std::mem::take(&mut self.workloads.all);
        if all.is_empty() {
            return Ok(());
        }
        let presence = Presence::of(&self.read.input.pods, all.iter().map(|(_, workload)| workload));
        let is_new: Vec<bool> = all.iter().map(|(_, workload)| !presence.has_pods_of(workload)).collect();
        let workloads: Vec<_> = all.iter().zip(is_new).filter(|(_, is_new)| *is_new).map(|(it, _)| it).collect();
        self.check_size(&workloads)?;

        let fixed = workloads.iter().filter(|(_, workload)| workload.has_fixed_names());
        let mut prefixes: HashSet<Key> = fixed.map(|(_, workload)| workload.key.clone()).collect();
        for (file, workload) in workloads {
            // Workloads of different kinds may share a name.
            let is_own =
                workload.has_fixed_names() || workload.size().pods == 0 || prefixes.insert(workload.key.clone());
            let name = &workload.key.name;
            let prefix = if is_own { name.to_string() } else { format!("{name}-{}", workload.kind).to_lowercase() };
            self.expand(workload, &prefix).map_err(|error| blame(*error, file, workload))?;
        }
        Ok(())
    }

    fn check_size(&self, workloads: &[&(&str, Workload)]) -> Result<(), Error> {
        let mut total = Size { pods: self.read.input.pods.len(), ..Size::default() };
        for (file, workload) in workloads {
            let Size { pods, values, bytes } = workload.size();
            total.pods = total.pods.saturating_add(pods);
            total.values = total.values.saturating_add(values);
            total.bytes = total.bytes.saturating_add(bytes);
            if total.pods > self.options.max_pods {
                return Err(blame(self.too_many(), file, workload));
            }
            if total.values > MAX_VALUES {
                let problem =
                    format!("pods with claims or sub-groups of their own may come to {MAX_VALUES} values in all");
                return Err(blame(Error::limit(problem), file, workload));
            }
        }
        self.meter(|meter| meter.keep(total.bytes))
    }

    fn expand(&mut self, workload: &Workload, prefix: &str) -> Result<()> {
        self.read.daemon_sets.extend(workload.daemon_set());
        let made = workload.expand(prefix)?;
        made.objects.into_iter().try_for_each(|object| self.add_unless_given(object))?;
        self.read.input.pods.reserve(made.pods.len());
        for pod in made.pods {
            if !self.pod_positions.contains_key(&pod.key) {
                self.add_pod(pod)?;
            }
        }
        Ok(())
    }
}

fn blame(error: Error, file: &str, workload: &Workload) -> Error {
    error.in_file(file).in_object(format_args!("{} {}", workload.kind, workload.key))
}
