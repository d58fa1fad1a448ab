use std::fmt::Write;

use berth_engine::ENGINE_VERSION;

use super::*;

/// A decision without its wording.
fn codes(decision: Option<Decision>) -> String {
    let Some(it) = decision else { return "nothing".into() };
    let totals: Vec<_> = it.candidates.iter().map(|candidate| (&candidate.node, candidate.total)).collect();
    let (outcome, reason) = (it.outcome(), it.reason());
    format!("{outcome:?} {reason:?} pod={} node={} victims={:?} totals={totals:?}", it.pod, it.node, it.victims)
}

/// Each engine version has a file that says where it departs from the release's decisions. So a change of any outcome
/// fails here until it has a version of its own.
#[tokio::test]
async fn the_engine_decides_the_releases_commands_as_its_version_always_has() {
    let server = server_on_released_database().await;
    let last = "SELECT ceil(extract(epoch FROM max(last_time)))::bigint FROM berth.batches WHERE format = 1";
    let end_time = Some(berth_proto::Timestamp { seconds: server.database().count(last).await, nanos: 0 });
    let mut found = String::new();
    for cluster in CLUSTERS {
        let report = server.replay(ReplayRequest { cluster: cluster.into(), end_time, ..Default::default() }).await;
        writeln!(found, "{cluster}: {} reproduced, {} different", report.reproduced, report.different).unwrap();
        for ReplayDifference { recorded, replayed } in report.differences {
            writeln!(found, "- {}\n+ {}", codes(recorded), codes(replayed)).unwrap();
        }
    }

    let path = fixture(&format!("engine-{ENGINE_VERSION}.txt"));
    let expected = std::fs::read_to_string(&path).unwrap_or_else(|_| panic!("write {}:\n{found}", path.display()));
    assert!(found == expected, "decisions changed: raise ENGINE_VERSION, unless no release has this one\n{found}");
}
