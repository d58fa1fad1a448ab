//! InterPodAffinity: the incoming pod's terms about other pods, and their terms about it.

mod filter;
mod score;

pub(super) use filter::filter;
pub(super) use score::score;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodAffinityArgs {
    pub hard_weight: i32,
    pub ignore_preferred_terms_of_existing_pods: bool,
}

impl Default for PodAffinityArgs {
    fn default() -> Self {
        Self { hard_weight: 1, ignore_preferred_terms_of_existing_pods: false }
    }
}
