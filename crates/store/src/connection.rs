//! Connections, deadlines, and the differences between Postgres itself and a pooler in front of it.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool, Postgres};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Result};
use crate::migrate;

pub(crate) type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// An `async fn` is compiled anew in each crate that awaits it, and the driver's are large. A boxed one is compiled here.
type Boxed<'a, T> = BoxFuture<'a, Result<T>>;

/// How long Postgres may stay silent before it counts as unavailable.
pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Every query here is meant to walk an index in order. The planner may think otherwise while statistics lag behind a
/// table that grows by millions of rows a minute, and a prepared statement would keep that plan.
const PLANNER: [(&str, &str); 3] = [("enable_seqscan", "off"), ("enable_bitmapscan", "off"), ("jit", "off")];

#[derive(Clone, Debug)]
pub struct Settings {
    /// Shown in `pg_stat_activity`.
    pub application_name: String,
    /// The most connections to open. Each kind of work needs one, so 6 is the fewest.
    pub connections: u32,
    /// No cluster is created once there are this many.
    pub max_clusters: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { application_name: "berth".into(), connections: 24, max_clusters: 1_000 }
    }
}

/// Each kind of work has a connection pool of its own, so that none can starve a more urgent one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    Lease,
    Write,
    /// Quick look-ups, on which calls wait.
    Read,
    /// Searches of history.
    Search,
    /// Loads for workers, and the writing of checkpoints.
    Load,
    /// Past states, verification and pruning.
    Audit,
}

impl Pool {
    const ALL: [Self; 6] = [Self::Lease, Self::Write, Self::Read, Self::Search, Self::Load, Self::Audit];

    fn share_of(self, connections: u32) -> u32 {
        let twenty_fourths = match self {
            Self::Write => 8,
            Self::Read | Self::Audit => 4,
            Self::Lease | Self::Search => 3,
            Self::Load => 2,
        };
        (connections.saturating_mul(twenty_fourths) / 24).max(1).min(connections.max(6) - 5)
    }

    /// Whether callers wait for a connection without a timeout, because the work ahead of them may be long.
    fn queues(self) -> bool {
        matches!(self, Self::Search | Self::Load | Self::Audit)
    }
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
    pools: Arc<[(PgPool, Arc<Semaphore>); Pool::ALL.len()]>,
    route: Route,
    pub(crate) max_clusters: u32,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, &Settings::default()).await
    }

    pub async fn connect_with(url: &str, settings: &Settings) -> Result<Self> {
        let options = crate::url::parse(url)?
            .application_name(&settings.application_name)
            // PgBouncer refuses this start-up parameter, and Berth stores no floats.
            .extra_float_digits(None)
            .disable_statement_logging();
        let route = within(QUERY_TIMEOUT, find_route(&options)).await?;
        let options = match route {
            // Under a stricter default, a commit would fail where it should wait for a rival's claim.
            Route::Direct => options.options(PLANNER).options([("default_transaction_isolation", "read committed")]),
            Route::Pooled => options.statement_cache_capacity(0),
        };

        let mut connection = within(QUERY_TIMEOUT, options.connect()).await?;
        migrate::run(&mut connection).await?;
        within(QUERY_TIMEOUT, connection.close()).await?;

        let pools = Pool::ALL.map(|pool| {
            let size = pool.share_of(settings.connections);
            (connect_lazily(&options, size), Arc::new(Semaphore::new(size as usize)))
        });
        Ok(Self { pools: Arc::new(pools), route, max_clusters: settings.max_clusters })
    }

    /// Whether a pooler such as PgBouncer stands between Berth and Postgres.
    pub fn is_pooled(&self) -> bool {
        self.route == Route::Pooled
    }

    /// Runs one statement as a transaction of its own.
    pub(crate) fn fetch<'a>(&'a self, pool: Pool, query: Query<'a>) -> Boxed<'a, Vec<PgRow>> {
        Box::pin(async move {
            let mut session = match self.route {
                Route::Direct => self.session(pool).await?,
                // The driver parses and executes in two exchanges, which only a transaction keeps on one backend.
                Route::Pooled => self.begin(pool).await?,
            };
            let rows = session.fetch(query).await?;
            session.finish().await?;
            Ok(rows)
        })
    }

    pub(crate) async fn fetch_optional(&self, pool: Pool, query: Query<'_>) -> Result<Option<PgRow>> {
        Ok(self.fetch(pool, query).await?.pop())
    }

    /// Runs SQL in a single message on any route, so that a process frozen at any moment keeps no lock. Such a message
    /// has no parameters: `sql` must be made of constants, numbers and hex digits only.
    pub(crate) fn fetch_literal(&self, pool: Pool, sql: String) -> Boxed<'_, Vec<PgRow>> {
        Box::pin(async move {
            let mut session = self.session(pool).await?;
            let rows = within(QUERY_TIMEOUT, sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(session.connection())).await?;
            session.finish().await?;
            Ok(rows)
        })
    }

    pub(crate) async fn begin(&self, pool: Pool) -> Result<Session> {
        // The timeout frees what a frozen replica has locked.
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'";
        self.open(pool, begin).await
    }

    /// Begins a transaction in which every statement sees the same moment.
    pub(crate) async fn snapshot(&self, pool: Pool) -> Result<Session> {
        self.open(pool, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    /// As [`Self::snapshot`], and Postgres gives up on a statement before Berth gives up on Postgres.
    pub(crate) async fn bounded_search(&self) -> Result<Session> {
        self.open(Pool::Search, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = '8s'")
            .await
    }

    fn open(&self, pool: Pool, begin: &'static str) -> Boxed<'_, Session> {
        Box::pin(async move {
            let mut begin = begin.to_owned();
            if self.is_pooled() {
                begin.extend(PLANNER.iter().flat_map(|(name, value)| ["; SET LOCAL ", name, " = ", value]));
            }
            let mut session = self.session(pool).await?;
            within(QUERY_TIMEOUT, sqlx::raw_sql(AssertSqlSafe(begin)).execute(session.connection())).await?;
            session.in_transaction = true;
            Ok(session)
        })
    }

    async fn session(&self, pool: Pool) -> Result<Session> {
        let (connections, permits) = &self.pools[pool as usize];
        let permit = if pool.queues() { permits.clone().acquire_owned().await.ok() } else { None };
        let connection = ManuallyDrop::new(Some(connections.acquire().await?));
        Ok(Session { connection, in_transaction: false, timeout: QUERY_TIMEOUT, _permit: permit })
    }
}

/// A connection in use. Unless it is finished it is closed, which rolls back: a call that failed or was cancelled
/// never leaves its transaction or its unread replies to the next one.
pub(crate) struct Session {
    /// `drop` takes it. Otherwise every crate that awaits a query would compile the driver's code for dropping it.
    connection: ManuallyDrop<Option<PoolConnection<Postgres>>>,
    in_transaction: bool,
    pub(crate) timeout: Duration,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Session {
    pub(crate) fn connection(&mut self) -> &mut PgConnection {
        self.connection.as_mut().expect("only `finish` and `drop` take the connection")
    }

    pub(crate) fn fetch<'a>(&'a mut self, query: Query<'a>) -> Boxed<'a, Vec<PgRow>> {
        Box::pin(within(self.timeout, query.fetch_all(self.connection())))
    }

    pub(crate) async fn fetch_optional(&mut self, query: Query<'_>) -> Result<Option<PgRow>> {
        Ok(self.fetch(query).await?.pop())
    }

    /// Commits, and gives the connection back.
    pub(crate) fn finish(mut self) -> Boxed<'static, ()> {
        Box::pin(async move {
            if self.in_transaction {
                within(self.timeout, sqlx::raw_sql("COMMIT").execute(self.connection())).await?;
            }
            *self.connection = None;
            Ok(())
        })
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

fn connect_lazily(options: &PgConnectOptions, size: u32) -> PgPool {
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(CONNECT_TIMEOUT)
        .test_before_acquire(false)
        // Only an idle connection is tested, which saves a busy one the round trip.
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
