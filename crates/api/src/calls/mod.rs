//! What each request does on its cluster's owner. A request is a [`write::Write`] or a [`read::Read`], or, if it needs
//! more than the worker, [`read::Idempotent`].

mod closed;
pub(crate) mod lists;
mod objects;
mod pod_group;
mod queue;
pub(crate) mod read;
pub(crate) mod schedule;
pub(crate) mod settings;
pub(crate) mod sync;
pub(crate) mod write;
