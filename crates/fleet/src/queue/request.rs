//! Reads a request of the fleet queue back, to try it.

use std::sync::Arc;

use berth_engine::RequestShape;
use berth_runtime::{Caller, blocking};
use berth_store::{Queued, Token};

use crate::choice::{self, Choice};
use crate::error::Result;
use crate::fleet::Fleet;
use crate::offer::Offer;
use crate::reserve::{Order, Source};

/// A request as it is tried.
pub(super) struct Request {
    pub(super) token: Token,
    pub(super) order: Arc<Order>,
    pub(super) caller: Caller,
    pub(super) choice: Choice,
}

impl Request {
    /// `None` if it no longer waits.
    pub(super) async fn load(fleet: &Fleet, token: Token) -> Result<Option<(Self, RequestShape)>> {
        let stored = fleet.database.store.queued_schedule(token).await?;
        let Some((Queued { jobs, since, terms, .. }, schedule)) = stored else { return Ok(None) };
        let caller = choice::caller_of(&terms);
        let choice = Choice::parse(&choice::of_terms(&terms), &caller)?;
        let prepare = move || {
            let shape = RequestShape::of(&schedule, (&terms.names, &terms.selector, &terms.confined_to, &terms.queues));
            let order = Order {
                offer: Arc::new(Offer::new(schedule)?),
                tokens: jobs.into_iter().map(|job| (job, Some(token))).collect(),
                terms,
                since: Some(since),
                source: Source::FleetQueue,
                digest_without_file_names: None,
                warnings: Vec::new(),
            };
            Ok(Some((Self { token, order: Arc::new(order), caller, choice }, shape)))
        };
        blocking(prepare).await?
    }
}
