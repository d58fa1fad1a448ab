//! Keeps a queued request from a cluster in which it hit a bug.
//!
//! A panic reloads the cluster. That looks like a change, for which the request would at once be tried there again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use berth_engine::Reason;
use berth_store::Token;

use crate::error::Error;
use crate::offer::{Fit, Load};
use crate::rank::Contender;

const PAUSE: Duration = Duration::from_secs(600);
const MESSAGE: &str = "set aside for 10 minutes, because the job hit a bug in Berth there: see the server's log";

/// Since when, for each request and cluster.
#[derive(Default)]
pub(crate) struct SetAside(HashMap<(Token, String), Instant>);

impl SetAside {
    pub(crate) fn insert(&mut self, token: Token, cluster: &str) {
        self.0.insert((token, cluster.into()), Instant::now());
    }

    pub(crate) fn contains(&self, token: Token, cluster: &str) -> bool {
        self.0.contains_key(&(token, cluster.into()))
    }

    pub(crate) fn expire(&mut self) {
        self.0.retain(|_, since| since.elapsed() < PAUSE);
    }
}

pub(crate) fn is_bug(error: &Error) -> bool {
    matches!(error, Error::Runtime(error) if error.is_internal())
}

/// In place of the cluster's answer.
pub(crate) fn stand_in(cluster: String) -> Contender {
    let fit = Fit::NoRoom {
        load: Load::default(),
        reason: Reason::SetAside,
        message: MESSAGE.into(),
        is_particular: true,
        demand: <_>::default(),
        hold_after: None,
    };
    Contender { cluster, closed: None, fit: Ok(fit), filled: false }
}
