// node-redis. Arguments: the server's URL, and a protocol or none.
"use strict";

const assert = require("node:assert/strict");
const { createClient, RESP_TYPES } = require("redis");

async function copyInChunks(client, family, source, target) {
  const binary = client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer })[family];
  let step = await binary.scanDump(source, 0);
  while (step.iterator !== 0) {
    await binary.loadChunk(target, step.iterator, step.chunk);
    step = await binary.scanDump(source, step.iterator);
  }
}

async function bloom(client) {
  const { bf } = client;
  assert.equal(await bf.reserve("seen", 0.0001, 1000, { EXPANSION: 4 }), "OK");
  assert.equal(await bf.add("seen", "wren"), true);
  assert.deepEqual(await bf.mAdd("seen", ["wren", "finch"]), [false, true]);
  assert.deepEqual(await bf.insert("fixed", ["a"], { CAPACITY: 50, NONSCALING: true }), [true]);
  assert.equal(await bf.card("seen"), 2);
  const info = await bf.info("seen");
  assert.deepEqual([info.Capacity, info["Expansion rate"]], [1000, 4]);
  await copyInChunks(client, "bf", "seen", "seen-copy");
  assert.deepEqual(await bf.mExists("seen-copy", ["wren", "heron"]), [true, false]);
}

async function cuckoo(client) {
  const { cf } = client;
  assert.equal(await cf.reserve("nests", 1000, { BUCKETSIZE: 4 }), "OK");
  assert.equal(await cf.add("nests", "wren"), true);
  assert.equal(await cf.addNX("nests", "wren"), false);
  assert.deepEqual(await cf.insert("nests", ["wren", "finch"]), [true, true]);
  assert.equal(await cf.del("nests", "finch"), true);
  assert.equal((await cf.info("nests"))["Bucket size"], 4);
  await copyInChunks(client, "cf", "nests", "nests-copy");
  assert.equal(await cf.count("nests-copy", "wren"), 2);
}

async function groups(client) {
  const replies = await client.multi().set("visits", "1").incr("visits").bf.add("seen", "owl").exec();
  assert.deepEqual(replies, ["OK", 2, true]);
  const script = "return redis.call('BF.EXISTS', KEYS[1], ARGV[1])";
  assert.equal(await client.eval(script, { keys: ["seen"], arguments: ["owl"] }), 1);
  await client.sendCommand(["BF.READY", "seen"]);
  assert.equal(await client.sendCommand(["BF.GUARD", "seen", "heron"]), 0);
  assert.equal((await client.clientInfo()).id, await client.clientId());
}

async function main() {
  const [url, protocol] = process.argv.slice(2);
  const client = await createClient({ url, ...(protocol && { RESP: Number(protocol) }) }).connect();
  for (const check of [bloom, cuckoo, groups]) await check(client);
  await client.close();
  console.log("all checks passed");
}

main();
