//! Freed room goes to the jobs that wait, not to whoever calls next.

use berth_tests::{eventually, node, placed, pod};
use futures::future::join_all;

use super::*;

const SLOTS: usize = 8;
const ROUNDS: usize = 6;
const DEPTH: usize = 2000;

#[tokio::test]
async fn a_deep_backlog_keeps_its_order_while_pods_are_released_and_newcomers_call() {
    let server = Server::start().await;
    let client = server.client();
    let waiter = |index: usize| format!("waiter-{index:04}");
    server.apply(node("a").gpus(SLOTS as u32).resource("pods", "1000")).await;
    server.apply((0..DEPTH).map(|index| pod(&waiter(index)).gpus(1)).collect::<Vec<_>>()).await;
    eventually("every pod has been tried", async || server.history("default").await.len() >= DEPTH).await;

    for round in 0..ROUNDS {
        let pairs = (round * SLOTS..(round + 1) * SLOTS).map(async |index| {
            let newcomer = |way: &str| schedule(pod(&format!("{way}-{index}")).gpus(1));
            let (released, direct, offered) = tokio::join!(
                client.release(release(&format!("default/{}", waiter(index)))),
                client.schedule(newcomer("direct")),
                client.schedule(ScheduleRequest { clusters: Some(Default::default()), ..newcomer("offered") }),
            );
            released.unwrap();
            [direct.unwrap().decisions, offered.unwrap().decisions].concat()
        });
        assert_eq!(placed(&join_all(pairs).await.concat()), []);
        let next: Vec<_> =
            ((round + 1) * SLOTS..(round + 2) * SLOTS).map(|index| format!("{}@a", waiter(index))).collect();
        let has_node = |pod: &String| pod.contains('@');
        eventually("the next pods are placed", async || {
            pod_nodes(&server).await.into_iter().filter(has_node).eq(next.clone())
        })
        .await;
    }
}
