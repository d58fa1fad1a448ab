//! What is said of the jobs that wait in a cluster which is cordoned or stale.

use berth_proto::v1::Reason;
use berth_runtime::Closed;

pub(super) fn sentence(closed: Closed) -> String {
    format!("The cluster {closed}, so it takes no new work.")
}

/// No job is tried there, so its last refusal may have stopped being true. The reason stays, since the first release's
/// clients cannot print one that they do not know.
pub(super) fn restate(closed: Option<Closed>, reason: i32, message: &mut String) {
    let is_withheld = [Reason::Suspended, Reason::Cancelled].map(i32::from).contains(&reason);
    if let Some(closed) = closed.filter(|_| !is_withheld) {
        *message = sentence(closed);
    }
}
