//! What the faults are done to: replicas, behind a proxy, on a Postgres of their own.

use berth_client::Client;
use berth_tests::{Database, Postgres, Server, eventually};
use futures::future::join_all;

use crate::history::Timeline;
use crate::machine::Machine;
use crate::proxy::Proxy;

/// Short, so that many leases can run out in little time.
const LEASE: &str = "400ms";

pub(crate) struct Rig {
    pub replicas: Vec<Server>,
    /// One for each replica.
    pub machines: Vec<Machine>,
    pub postgres_machine: Machine,
    pub proxy: Proxy,
    pub postgres: Postgres,
    pub database: Database,
    /// What the database had just before each restore.
    pub abandoned: Vec<Timeline>,
}

impl Rig {
    pub(crate) async fn start(replicas: usize) -> Self {
        let (machines, postgres_machine) = ((0..replicas).map(|_| Machine::new()).collect::<Vec<_>>(), Machine::new());
        let postgres = Postgres::start_with(true, postgres_machine.env().into()).await;
        let database = postgres.only_database().await;
        let proxy = Proxy::start(database.port(), replicas).await;
        let start = |replica: usize| {
            let env = machines[replica].env().into_iter();
            env.fold(Server::builder(), |server, (name, value)| server.env(name, value))
                .database_url(database.url_at(proxy.port(replica)))
                .args(["--lease-duration", LEASE])
                .start()
        };
        let replicas = join_all((0..replicas).map(start)).await;
        Self { replicas, machines, postgres_machine, proxy, postgres, database, abandoned: Vec::new() }
    }

    /// One for each replica. They never retry, so that the workload decides where to try next.
    pub(crate) fn clients(&self) -> Vec<Client> {
        let client = |replica: &Server| replica.client_builder().retry_for(Default::default()).build().unwrap();
        self.replicas.iter().map(client).collect()
    }

    pub(crate) async fn owner(&self, cluster: &str) -> usize {
        owner(&self.database, &self.replicas, cluster).await
    }

    /// Waits until every cluster is owned by a replica other than this one.
    pub(crate) async fn until_deposed(&self, replica: usize) {
        let query = format!(
            "SELECT count(*) FROM berth.leases LEFT JOIN berth.replicas ON id = holder
             WHERE coalesce(address = '{}', true)",
            self.replicas[replica].address()
        );
        let mut connection = self.database.connect().await;
        eventually("other replicas take every cluster over", async || {
            let left = sqlx::query_scalar::<_, i64>(sqlx::AssertSqlSafe(query.as_str())).fetch_one(&mut connection);
            left.await.unwrap() == 0
        })
        .await;
    }
}

pub(crate) async fn owner(database: &Database, replicas: &[Server], cluster: &str) -> usize {
    const OWNER: &str = "SELECT address FROM berth.clusters JOIN berth.leases ON cluster = clusters.id
        JOIN berth.replicas ON replicas.id = holder WHERE name = $1 AND leases.expires > clock_timestamp()";
    let mut connection = database.connect().await;
    eventually("the cluster has an owner", async || {
        let address: String = sqlx::query_scalar(OWNER).bind(cluster).fetch_optional(&mut connection).await.unwrap()?;
        replicas.iter().position(|replica| replica.address() == address)
    })
    .await
}
