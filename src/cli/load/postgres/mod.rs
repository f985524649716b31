//! The rows of a query on a PostgreSQL primary.
//!
//! An application adds an item inside the transaction that inserts its row. An add made after
//! the rebuild began reaches the next generation by itself. One made before belongs to a
//! transaction that has ended or is open, so the query waits for the open ones.
//!
//! Nothing relies on a session's state between transactions, which a pooler would not keep.

mod connect;
mod value;

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use tokio::runtime::Handle;
use tokio_postgres::{Client, IsolationLevel, SimpleQueryMessage, Statement, Transaction};

use super::batch::Batcher;
use value::Value;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const QUIET_WAIT: Duration = Duration::from_secs(1);
const ROWS_AT_ONCE: usize = 1_024;
const FAILED: &str = "the query failed";

pub struct Query {
    client: Client,
    sql: String,
    longest_wait: Duration,
}

impl Query {
    /// Refuses a standby or a faulty query before anything has been changed.
    pub async fn connect(url: &str, sql: &str, longest_wait: Duration) -> Result<Self> {
        let client = connect::connect(url).await.context("cannot connect to PostgreSQL")?;
        let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).into();
        let mut query = Self { client, sql, longest_wait };
        let transaction = begin(&mut query.client).await?;
        prepare(&transaction, &query.sql).await?;
        transaction.commit().await?;
        Ok(query)
    }

    pub async fn count(&mut self) -> Result<u64> {
        let transaction = begin(&mut self.client).await?;
        let sql = format!("SELECT count(*) FROM (\n{}\n) AS source", self.sql);
        let count = scalar(transaction.client(), &sql).await;
        let count = count.context("cannot count the rows, which --capacity makes unnecessary")?;
        transaction.commit().await?;
        Ok(count.parse()?)
    }

    /// Blocks, and must be called after the rebuild has begun.
    pub fn read(mut self, batcher: &mut Batcher) -> Result<()> {
        let runtime = Handle::current();
        runtime.block_on(self.wait_for_open_transactions())?;
        let transaction = runtime.block_on(begin(&mut self.client))?;
        read_rows(&transaction, &self.sql, batcher)?;
        runtime.block_on(transaction.commit()).context(FAILED)
    }

    /// A snapshot's list of running transactions omits those newer than the last one to finish.
    /// So this takes a new id, and waits until no older one runs, prepared transactions included.
    async fn wait_for_open_transactions(&self) -> Result<()> {
        let ours: u64 = scalar(&self.client, "SELECT pg_current_xact_id()").await?.parse()?;
        let started = Instant::now();
        let mut has_told = false;
        loop {
            let sql = "SELECT pg_snapshot_xmin(pg_current_snapshot())";
            let oldest: u64 = scalar(&self.client, sql).await?.parse()?;
            if oldest > ours {
                return Ok(());
            }
            // PostgreSQL's views show ids without their epoch.
            let shown = oldest as u32;
            ensure!(
                started.elapsed() < self.longest_wait,
                "transaction {shown} is still open and may insert rows; find it in \
                 pg_stat_activity or pg_prepared_xacts, or raise --wait"
            );
            if !has_told && started.elapsed() > QUIET_WAIT {
                eprintln!("bloomgate: waiting for PostgreSQL's transaction {shown} to end");
                has_told = true;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Closes its statement before the transaction ends, while a pooler still lends the same session.
fn read_rows(transaction: &Transaction, sql: &str, batcher: &mut Batcher) -> Result<()> {
    let runtime = Handle::current();
    let statement = runtime.block_on(prepare(transaction, sql))?;
    let rows = runtime.block_on(transaction.query_raw(&statement, [""; 0])).context(FAILED)?;
    let mut chunks = pin!(rows.ready_chunks(ROWS_AT_ONCE));
    while let Some(chunk) = runtime.block_on(chunks.next()) {
        for row in chunk {
            if let Some(value) = row.context(FAILED)?.try_get::<_, Option<Value>>(0)? {
                value.add_to(batcher)?;
            }
        }
    }
    Ok(())
}

async fn begin(client: &mut Client) -> Result<Transaction<'_>> {
    let builder = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted);
    let transaction = builder.read_only(true).start().await?;
    ensure!(
        scalar(transaction.client(), "SELECT pg_is_in_recovery()").await? == "f",
        "this PostgreSQL server is a standby, which may lag; load from the primary"
    );
    // A policy that would hide rows from this user makes the query fail instead.
    transaction.batch_execute("SET LOCAL row_security = off").await?;
    Ok(transaction)
}

async fn prepare(transaction: &Transaction<'_>, sql: &str) -> Result<Statement> {
    let statement = transaction.prepare(sql).await.context(FAILED)?;
    let [column] = statement.columns() else {
        bail!("the query must return one column, not {}", statement.columns().len());
    };
    ensure!(
        value::has_one_spelling(column.type_()),
        "the query returns {}, which programs spell in different ways; \
         cast it to text in the form that the application uses",
        column.type_().name()
    );
    Ok(statement)
}

async fn scalar(client: &Client, sql: &str) -> Result<String> {
    let messages = client.simple_query(sql).await?;
    let value = messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    Ok(value.context("PostgreSQL returned no value")?.into())
}
