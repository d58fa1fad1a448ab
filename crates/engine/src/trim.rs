//! Cuts a report down to its news, so that storing it costs what it changed and not what it said.

use foldhash::HashSet;

use crate::{Changes, Command, Effects, Input, Key, Kind, ObjectRef, Pod, Reason};

impl Command {
    /// Leaves out the objects and pods that `effects`, which are this command's, did not touch. On the state that this
    /// command met, the result makes the same decisions.
    ///
    /// Schedule stays whole: what it withdraws leaves no change, and yet decides its refusals.
    pub fn trimmed(mut self, effects: &Effects) -> Self {
        let touched = || Touched::by(effects);
        match &mut self {
            Self::Apply(input) => touched().trim(input),
            Self::Reconcile { observed, .. } => touched().trim_pods(observed),
            Self::Sync(snapshot) => {
                let mut changed = std::mem::take(snapshot);
                touched().trim(&mut changed);
                // A pod that the snapshot has is removed because it has finished, and its record must say so.
                let reported: HashSet<&Key> = changed.pods.iter().map(|pod| &pod.key).collect();
                let is_absent = |it: &&ObjectRef| it.kind != Kind::Pod || !reported.contains(&it.key);
                let mut absent: Vec<_> = effects.changes.removed.iter().filter(is_absent).cloned().collect();
                // An evicted pod that is absent may wait again, and is then not among the removed.
                let gone = effects.decisions.iter().filter(|it| it.reason == Reason::Removed);
                absent.extend(gone.filter_map(|it| Some(ObjectRef { kind: Kind::Pod, key: it.pod.clone()? })));
                absent.sort();
                absent.dedup();
                return Self::Resync { changed, absent };
            }
            _ => {}
        }
        self
    }
}

struct Touched<'a> {
    pods: HashSet<&'a Key>,
    objects: HashSet<ObjectRef>,
}

impl<'a> Touched<'a> {
    fn by(Effects { decisions, changes, .. }: &'a Effects) -> Self {
        let Changes { objects, pods, statuses, removed, .. } = changes;
        let removed = removed.iter().filter(|it| it.kind == Kind::Pod).map(|it| &it.key);
        let decided = decisions.iter().filter_map(|decision| decision.pod.as_ref());
        let groups = statuses.iter().map(|(key, _)| ObjectRef { kind: Kind::PodGroup, key: key.clone() });
        Self {
            pods: pods.iter().map(|record| &record.pod.key).chain(removed).chain(decided).collect(),
            objects: objects.iter().map(|object| object.reference()).chain(groups).collect(),
        }
    }

    fn trim(&self, input: &mut Input) {
        input.objects.retain(|object| self.objects.contains(&object.reference()));
        self.trim_pods(&mut input.pods);
    }

    fn trim_pods(&self, pods: &mut Vec<Pod>) {
        pods.retain(|pod| self.pods.contains(&pod.key));
    }
}
