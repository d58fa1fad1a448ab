//! Connections, deadlines, and the differences between Postgres itself and a pooler in front of it.

use std::str::FromStr;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool, Postgres};

use crate::{Error, Result, migrate};

pub(crate) type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// How long Postgres may stay silent before it counts as unavailable.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Settings {
    /// Shown in `pg_stat_activity`.
    pub application_name: String,
    /// The most connections to open. At least 6 are allowed.
    pub connections: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { application_name: "berth".into(), connections: 24 }
    }
}

/// Each lane has connections of its own, so that readers cannot starve commits, nor commits the leases.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Lane {
    Lease,
    Write,
    Read,
    /// Work whose time grows with a cluster: loads, checkpoints, verification and pruning. It waits its turn.
    Bulk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Direct,
    /// Each transaction may get another backend, so no statement outlives its transaction.
    Pooled,
}

/// A handle on the database. Clones share connections. Any call may be cancelled.
#[derive(Clone)]
pub struct Store {
    pools: [PgPool; 4],
    route: Route,
    bulk_turns: std::sync::Arc<tokio::sync::Semaphore>,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, &Settings::default()).await
    }

    pub async fn connect_with(url: &str, settings: &Settings) -> Result<Self> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(Error::InvalidUrl);
        }
        let options = PgConnectOptions::from_str(url)
            .map_err(|_| Error::InvalidUrl)?
            .application_name(&settings.application_name)
            // PgBouncer refuses this start-up parameter, and Berth stores no floats.
            .extra_float_digits(None)
            .disable_statement_logging();
        let route = within(PATIENCE, find_route(&options)).await?;
        let options = match route {
            // A prepared statement's plan may date from when its table was nearly empty.
            Route::Direct => options.options([("enable_seqscan", "off"), ("enable_bitmapscan", "off"), ("jit", "off")]),
            Route::Pooled => options.statement_cache_capacity(0),
        };

        let mut connection = within(PATIENCE, options.connect()).await?;
        migrate::run(&mut connection).await?;
        within(PATIENCE, connection.close()).await?;

        let (few, many) = ((settings.connections / 6).max(1), (settings.connections / 3).max(2));
        let pools = [few, many, many, few].map(|size| pool(&options, size));
        Ok(Self { pools, route, bulk_turns: tokio::sync::Semaphore::new(few as usize).into() })
    }

    /// Whether a pooler such as PgBouncer stands between Berth and Postgres.
    pub fn is_pooled(&self) -> bool {
        self.route == Route::Pooled
    }

    pub async fn ping(&self) -> Result<()> {
        self.fetch_literal(Lane::Lease, "SELECT 1".into()).await.map(drop)
    }

    /// Waits for calls in progress, and closes every connection.
    pub async fn close(&self) {
        futures::future::join_all(self.pools.iter().map(PgPool::close)).await;
    }

    /// Runs one statement as a transaction of its own.
    pub(crate) async fn fetch(&self, lane: Lane, query: Query<'_>) -> Result<Vec<PgRow>> {
        let mut session = match self.route {
            Route::Direct => self.session(lane).await?,
            // The driver parses and executes in two exchanges, which only a transaction keeps on one backend.
            Route::Pooled => self.begin(lane).await?,
        };
        let rows = session.fetch(query).await?;
        session.finish().await?;
        Ok(rows)
    }

    pub(crate) async fn fetch_optional(&self, lane: Lane, query: Query<'_>) -> Result<Option<PgRow>> {
        Ok(self.fetch(lane, query).await?.pop())
    }

    /// Runs SQL in a single message on any route, so that a process frozen at any moment holds no lock. Such a message
    /// has no parameters: `sql` must be made of constants, numbers and hex digits only.
    pub(crate) async fn fetch_literal(&self, lane: Lane, sql: String) -> Result<Vec<PgRow>> {
        let mut session = self.session(lane).await?;
        let rows = within(PATIENCE, sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(session.connection())).await?;
        session.finish().await?;
        Ok(rows)
    }

    pub(crate) async fn begin(&self, lane: Lane) -> Result<Session> {
        // The timeout frees what a frozen replica has locked.
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off;
                     SET LOCAL idle_in_transaction_session_timeout = '10s'";
        self.open(lane, begin).await
    }

    /// Begins a transaction in which every statement sees the same moment.
    pub(crate) async fn snapshot(&self, lane: Lane) -> Result<Session> {
        self.open(lane, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off").await
    }

    async fn open(&self, lane: Lane, begin: &'static str) -> Result<Session> {
        let mut session = self.session(lane).await?;
        within(PATIENCE, sqlx::raw_sql(begin).execute(session.connection())).await?;
        session.in_transaction = true;
        Ok(session)
    }

    async fn session(&self, lane: Lane) -> Result<Session> {
        let turn = match lane {
            Lane::Bulk => self.bulk_turns.clone().acquire_owned().await.ok(),
            _ => None,
        };
        let connection = Some(self.pools[lane as usize].acquire().await?);
        Ok(Session { connection, in_transaction: false, patience: PATIENCE, _turn: turn })
    }
}

/// A connection in use. Unless it is finished it is closed, which rolls back: a call that failed or was cancelled
/// never leaves its transaction or its unread replies to the next one.
pub(crate) struct Session {
    connection: Option<PoolConnection<Postgres>>,
    in_transaction: bool,
    pub(crate) patience: Duration,
    _turn: Option<tokio::sync::OwnedSemaphorePermit>,
}

impl Session {
    pub(crate) fn connection(&mut self) -> &mut PgConnection {
        self.connection.as_mut().expect("only `finish` and `drop` take the connection")
    }

    pub(crate) async fn fetch(&mut self, query: Query<'_>) -> Result<Vec<PgRow>> {
        within(self.patience, query.fetch_all(self.connection())).await
    }

    pub(crate) async fn fetch_optional(&mut self, query: Query<'_>) -> Result<Option<PgRow>> {
        Ok(self.fetch(query).await?.pop())
    }

    /// Commits, and gives the connection back.
    pub(crate) async fn finish(mut self) -> Result<()> {
        if self.in_transaction {
            within(self.patience, sqlx::raw_sql("COMMIT").execute(self.connection())).await?;
        }
        self.connection = None;
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.connection.take().map(PoolConnection::detach));
    }
}

pub(crate) async fn within<T, E: Into<Error>>(limit: Duration, step: impl Future<Output = Result<T, E>>) -> Result<T> {
    match tokio::time::timeout(limit, step).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Error::Unavailable(format!("no answer in {} s", limit.as_secs()))),
    }
}

fn pool(options: &PgConnectOptions, size: u32) -> PgPool {
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(CONNECT_TIMEOUT)
        .test_before_acquire(false)
        // A connection in steady use is spared the extra round trip.
        .before_acquire(|connection, used| {
            Box::pin(async move {
                if used.idle_for > Duration::from_millis(200) {
                    connection.ping().await?;
                }
                Ok(true)
            })
        })
        .connect_lazy_with(options.clone())
}

/// Postgres takes any custom setting at start-up. A pooler refuses it or drops it.
async fn find_route(options: &PgConnectOptions) -> Result<Route> {
    let mut connection = match options.clone().options([("berth.probe", "on")]).connect().await {
        Ok(connection) => connection,
        // If the refusal was about something else, the next connection reports it.
        Err(sqlx::Error::Database(refusal)) if !refusal.code().is_some_and(|code| code.starts_with('5')) => {
            return Ok(Route::Pooled);
        }
        Err(error) => return Err(error.into()),
    };
    let seen = sqlx::raw_sql("SELECT WHERE current_setting('berth.probe', true) = 'on'");
    let route = if seen.fetch_all(&mut connection).await?.is_empty() { Route::Pooled } else { Route::Direct };
    connection.close().await?;
    Ok(route)
}
