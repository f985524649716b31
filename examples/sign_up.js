// @ts-check
// Signs up the first name, and looks up the others: node sign_up.js NEW_NAME NAME...
// Needs BLOOMGATE_URL, and a DATABASE_URL with the table users (name text).
"use strict";

const { Pool } = require("pg");
const { createClient } = require("redis");

const gate = createClient({ url: process.env.BLOOMGATE_URL, disableOfflineQueue: true });
gate.on("error", console.error);
const pool = new Pool({ connectionString: process.env.DATABASE_URL });

/** @param {string} name */
async function signUp(name) {
  const db = await pool.connect();
  try {
    await db.query("BEGIN");
    await db.query("INSERT INTO users (name) VALUES ($1)", [name]);
    await gate.sendCommand(["BF.ADD", "users", name]);
    await db.query("COMMIT");
  } catch (error) {
    await db.query("ROLLBACK");
    throw error;
  } finally {
    db.release();
  }
}

/** @param {string} name */
async function exists(name) {
  // Without the guard, ask the database.
  const answer = await gate.sendCommand(["BF.GUARD", "users", name]).catch(() => 1);
  if (Number(answer) === 0) return false;
  const { rows } = await pool.query("SELECT 1 FROM users WHERE name = $1", [name]);
  return rows.length > 0;
}

async function main() {
  const [newcomer, ...visitors] = process.argv.slice(2);
  await gate.connect();
  await signUp(newcomer);
  for (const visitor of visitors) {
    console.log(visitor, (await exists(visitor)) ? "exists" : "is unknown");
  }
  await Promise.all([gate.close(), pool.end()]);
}

main();
