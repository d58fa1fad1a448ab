//! Brings the schema up to date, safely when replicas start together.

use sqlx::migrate::MigrateError;
use sqlx::{Connection, PgConnection};

use crate::error::{Error, Result};

pub(crate) async fn run(connection: &mut PgConnection) -> Result<()> {
    let mut migrator = sqlx::migrate!("../../migrations");
    // sqlx's own lock belongs to a session, which a pooler does not keep. This one belongs to the transaction.
    migrator.set_locking(false);
    // An unqualified name would move with the search path, which the new schema joins when the user is `berth` too.
    migrator.dangerous_set_table_name("berth.migrations");
    let mut transaction = connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    let lock = "SET LOCAL idle_in_transaction_session_timeout = '30s'; SET LOCAL client_min_messages = warning;
                SELECT pg_advisory_xact_lock(x'6265727468'::bigint);
                DO $$ BEGIN IF to_regnamespace('berth') IS NULL THEN CREATE SCHEMA berth; END IF; END $$";
    sqlx::raw_sql(lock).execute(&mut *transaction).await?;

    match migrator.run_direct(None, &mut *transaction, false).await {
        Ok(()) => Ok(transaction.commit().await?),
        Err(MigrateError::VersionMissing(found)) => {
            Err(Error::NewerSchema { found, known: migrator.iter().map(|step| step.version).max().unwrap_or(0) })
        }
        Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => Err(error.into()),
        Err(error) => Err(Error::Refused(error.to_string())),
    }
}
