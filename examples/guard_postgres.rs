//! Guards a table of users, and counts the queries that still reach PostgreSQL.
//!
//! With a server running, and `bloomgate` on the `PATH`:
//!
//! ```sh
//! cargo run --release --example guard_postgres -- --postgres postgres://localhost/scratch
//! ```
//!
//! It creates a table and a filter, both named `bloomgate_example_users`, and removes them again.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use tokio_postgres::{Client, NoTls};

const NAME: &str = "bloomgate_example_users";
/// One lookup in this many is for a user who exists.
const REAL_ONE_IN: usize = 20;
const PIPELINE_DEPTH: usize = 1_000;

/// Guards a table of users, and counts the queries that still reach PostgreSQL.
#[derive(Parser)]
struct Arguments {
    /// A database in which a table may be created
    #[arg(long, value_name = "URL")]
    postgres: String,
    /// The Bloomgate server
    #[arg(long, default_value = "redis://127.0.0.1:6379")]
    url: String,
    /// The rows of the table
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(i64).range(1..1 << 40))]
    users: i64,
    /// The lookups, 95% of them for users who do not exist
    #[arg(long, default_value_t = 1_000_000)]
    lookups: usize,
    /// The program that loads the filter
    #[arg(long, default_value = "bloomgate")]
    bloomgate: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut gate = redis::Client::open(&*arguments.url)?
        .get_connection()
        .context("cannot reach Bloomgate; start it, or give its address with --url")?;
    let (db, connection) = tokio_postgres::connect(&arguments.postgres, NoTls)
        .await
        .context("cannot reach PostgreSQL")?;
    tokio::spawn(connection);

    db.batch_execute(&format!(
        "CREATE UNLOGGED TABLE {NAME} AS SELECT generate_series(1, {})::bigint AS id;
         ALTER TABLE {NAME} ADD PRIMARY KEY (id)",
        arguments.users
    ))
    .await?;
    let outcome = match load(&arguments) {
        Ok(()) => look_up(&arguments, &db, &mut gate).await,
        failure => failure,
    };
    db.batch_execute(&format!("DROP TABLE {NAME}")).await?;
    redis::cmd("DEL").arg(NAME).exec(&mut gate)?;
    outcome
}

fn load(arguments: &Arguments) -> Result<()> {
    let status = Command::new(&arguments.bloomgate)
        .args(["load", NAME, "--url", &arguments.url, "--error", "1%"])
        .args(["--postgres", &arguments.postgres, "--query", &format!("SELECT id FROM {NAME}")])
        .status()
        .context("cannot run bloomgate; give its path with --bloomgate")?;
    ensure!(status.success(), "the load failed");
    Ok(())
}

async fn look_up(arguments: &Arguments, db: &Client, gate: &mut redis::Connection) -> Result<()> {
    let Arguments { users, lookups, .. } = *arguments;
    let mut random = fastrand::Rng::with_seed(1);
    let ids: Vec<i64> = (0..lookups)
        .map(|n| if n % REAL_ONE_IN == 0 { random.i64(1..=users) } else { random.i64(users + 1..) })
        .collect();

    let select = db.prepare(&format!("SELECT id FROM {NAME} WHERE id = $1")).await?;
    let (mut queries, mut found, mut refused) = (0_usize, 0, 0);
    for ids in ids.chunks(PIPELINE_DEPTH) {
        let mut checks = redis::pipe();
        for id in ids {
            checks.cmd("BF.GUARD").arg(NAME).arg(id);
        }
        for (id, may_exist) in ids.iter().zip(checks.query::<Vec<bool>>(gate)?) {
            if may_exist {
                queries += 1;
                found += usize::from(db.query_opt(&select, &[id]).await?.is_some());
            } else {
                refused += usize::from(*id <= users);
            }
        }
    }

    let spared = 100.0 * (lookups - queries) as f64 / lookups as f64;
    println!("lookups:          {lookups}");
    println!("database queries: {queries} ({spared:.2}% never arrived)");
    println!("users found:      {found}");
    println!("users refused:    {refused}");
    ensure!(refused == 0, "the guard turned real users away");
    Ok(())
}
