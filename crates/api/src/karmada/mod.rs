//! What Karmada's estimator requests mean in Berth's terms.

pub(crate) mod replica;
mod unschedulable;
