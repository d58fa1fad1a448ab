//! Results by node, shared between pods that ask the same question, in which only changed nodes are worked out again.

use std::any::Any;
use std::hash::Hash;

use foldhash::HashMap;

use crate::model::{ChangeLog, NodeId, Nodes, Signature};

/// What a step's answer for a node depends on, besides what went into the signature.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Reads {
    /// The node object alone.
    Node(Signature),
    /// The node, and the pods on it.
    Load(Signature),
    /// Other nodes too, or too little to be worth keeping. Never cached.
    Cluster,
}

impl Reads {
    pub(crate) fn node(question: impl Hash) -> Self {
        Self::Node(Signature::of(question))
    }

    pub(crate) fn load(question: impl Hash) -> Self {
        Self::Load(Signature::of(question))
    }

    pub(crate) fn is_cached(self) -> bool {
        !matches!(self, Self::Cluster)
    }
}

/// Entries are kept for two generations of about this many node slots each, which comes to tens of megabytes at most.
const GENERATION_SLOTS: usize = 1 << 20;
const GENERATION_ENTRIES: std::ops::RangeInclusive<usize> = 64..=512;

/// The owner tells apart the plugins and stages that might ask alike questions.
type Slot = (&'static str, std::any::TypeId, Signature);
type Entries = HashMap<Slot, (u64, Box<dyn Any + Send>)>;

#[derive(Default)]
pub(crate) struct Cache {
    young: Entries,
    old: Entries,
}

/// A value on loan from the cache. If it is not given back, it is worked out afresh next time.
pub(crate) struct Loan<T> {
    pub(crate) value: Box<T>,
    /// Where it goes back to, how far into the log it is up to date, and how many entries a generation keeps.
    home: Option<(Slot, u64, usize)>,
}

impl Cache {
    /// Lends the value for a question. With it come the nodes that changed since it was given back, or `None` if it
    /// must be worked out for all nodes. The borrower brings it up to date.
    pub(crate) fn borrow<'n, T: Any + Default + Send>(
        &mut self,
        owner: &'static str,
        reads: Reads,
        nodes: &'n Nodes,
    ) -> (Loan<T>, Option<&'n [NodeId]>) {
        let (loan, changed) = self.borrow_with_all_changes(owner, reads, nodes);
        // A vectorised pass over all nodes beats going node by node over many.
        (loan, changed.filter(|changed| changed.len() <= nodes.slots() / 8))
    }

    /// As [`Self::borrow`], for a value that is worked out node by node in any case.
    pub(crate) fn borrow_with_all_changes<'n, T: Any + Default + Send>(
        &mut self,
        owner: &'static str,
        reads: Reads,
        nodes: &'n Nodes,
    ) -> (Loan<T>, Option<&'n [NodeId]>) {
        let (signature, log): (_, &ChangeLog) = match reads {
            Reads::Node(signature) => (signature, &nodes.object_log),
            Reads::Load(signature) => (signature, &nodes.load_log),
            Reads::Cluster => return (Loan { value: Box::default(), home: None }, None),
        };
        let slot = (owner, std::any::TypeId::of::<T>(), signature);
        let capacity =
            (GENERATION_SLOTS / nodes.slots().max(1)).clamp(*GENERATION_ENTRIES.start(), *GENERATION_ENTRIES.end());
        let home = Some((slot, log.position(), capacity));
        let kept = self.young.remove(&slot).or_else(|| self.old.remove(&slot));
        match kept.and_then(|(position, value)| Some((position, value.downcast().ok()?))) {
            Some((position, value)) => {
                (Loan { value, home }, log.since(position).filter(|it| it.len() <= nodes.slots()))
            }
            None => (Loan { value: Box::default(), home }, None),
        }
    }

    pub(crate) fn give_back<T: Any + Send>(&mut self, loan: Loan<T>) {
        let Some((slot, position, capacity)) = loan.home else { return };
        if self.young.len() >= capacity {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(slot, (position, loan.value));
    }
}
