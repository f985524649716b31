//! Signs up the first name, and looks up the others: `cargo run --example sign_up NEW_NAME NAME...`
//!
//! Needs `BLOOMGATE_URL`, and a `DATABASE_URL` with the table `users (name text)`.

use std::env;

use anyhow::{Context, Result};
use redis::Connection;
use tokio_postgres::{Client, NoTls};

async fn sign_up(db: &mut Client, gate: &mut Connection, name: &str) -> Result<()> {
    let transaction = db.transaction().await?; // If the add fails, the row is rolled back.
    transaction.execute("INSERT INTO users (name) VALUES ($1)", &[&name]).await?;
    redis::cmd("BF.ADD").arg("users").arg(name).exec(gate)?;
    Ok(transaction.commit().await?)
}

async fn exists(db: &Client, gate: &mut Connection, name: &str) -> Result<bool> {
    // Without the guard, ask the database.
    let may_exist = redis::cmd("BF.GUARD").arg("users").arg(name).query(gate).unwrap_or(true);
    Ok(may_exist && db.query_opt("SELECT 1 FROM users WHERE name = $1", &[&name]).await?.is_some())
}

#[tokio::main]
async fn main() -> Result<()> {
    let setting = |name| env::var(name).context(name);
    let mut gate = redis::Client::open(setting("BLOOMGATE_URL")?)?.get_connection()?;
    let (mut db, connection) = tokio_postgres::connect(&setting("DATABASE_URL")?, NoTls).await?;
    tokio::spawn(connection);

    let mut names = env::args().skip(1);
    sign_up(&mut db, &mut gate, &names.next().context("name a user to sign up")?).await?;
    for visitor in names {
        let is_known = exists(&db, &mut gate, &visitor).await?;
        println!("{visitor} {}", if is_known { "exists" } else { "is unknown" });
    }
    Ok(())
}
