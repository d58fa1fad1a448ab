//! Why each cluster does not take a request that waits in the fleet queue.

use berth_proto::v1::ClusterVerdict;
use berth_store::{PassedOver, Token};

use super::request::Request;
use crate::choice::cluster_verdict;
use crate::dispatch::probe;
use crate::error::Result;
use crate::fleet::Fleet;
use crate::offer::Fit;

/// Tries it in each, as its own caller. Empty if it no longer waits.
pub async fn diagnose_queued(fleet: &Fleet, token: Token) -> Result<Vec<ClusterVerdict>> {
    let Some((Request { order, caller, choice, .. }, _)) = Request::load(fleet, token).await? else {
        return Ok(Vec::new());
    };
    let candidates = choice.candidates(&fleet.rows.clusters().await?, &caller);
    let ranking = probe(fleet, &caller, &order.offer, candidates, choice.policy).await;
    let verdicts = ranking.contenders.iter().map(|contender| {
        let (cluster, without_loss) = (contender.cluster.as_str(), |message: &str| ClusterVerdict {
            cluster: contender.cluster.clone(),
            message: message.into(),
            ..ClusterVerdict::default()
        });
        match &contender.fit {
            Ok(Fit::HasJob) => without_loss("room is held for it there"),
            _ if contender.is_viable() => without_loss("it would fit now, but for its turn or a limit across clusters"),
            _ => {
                let (loss, message) = contender.loss(choice.policy, contender);
                cluster_verdict(&PassedOver { cluster: cluster.into(), loss, message: message.into() })
            }
        }
    });
    Ok(verdicts.collect())
}
