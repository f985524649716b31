// ioredis, which has no filter helpers. The argument is the server's URL.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const Redis = require("ioredis");

async function main() {
  const client = new Redis(process.argv[2]);
  await once(client, "ready");
  // A check answers with a number in RESP2 and with a boolean in RESP3.
  const ask = async (...words) => [await client.call(...words)].flat().map(Number);
  assert.equal(await client.call("BF.RESERVE", "seen", 0.0001, 1000), "OK");
  assert.deepEqual(await ask("BF.MADD", "seen", "wren", "wren"), [1, 0]);
  assert.deepEqual(await ask("CF.ADD", "nests", "wren"), [1]);
  await assert.rejects(client.call("CF.ADD", "seen", "wren"), /WRONGTYPE/);

  for (const group of [client.multi(), client.pipeline()]) {
    const replies = await group.set("visits", 1).incr("visits").call("BF.CARD", "seen").exec();
    assert.deepEqual(replies, [[null, "OK"], [null, 2], [null, 1]]);
  }
  const lua = "return redis.call('BF.ADD', KEYS[1], ARGV[1])";
  client.defineCommand("remember", { numberOfKeys: 1, lua });
  assert.equal(await client.remember("seen", "finch"), 1);
  assert.equal(await client.remember("seen", "finch"), 0);

  await client.restore("seen-copy", 0, await client.dumpBuffer("seen"));
  assert.deepEqual(await ask("BF.MEXISTS", "seen-copy", "finch", "heron"), [1, 0]);
  const keys = (await client.scanStream().toArray()).flat().sort();
  assert.deepEqual(keys, ["nests", "seen", "seen-copy", "visits"]);
  await client.quit();
  console.log("all checks passed");
}

main();
