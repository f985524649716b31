"""redis-py's asyncio client. The argument is the server's URL."""

import asyncio
import sys

import redis.asyncio


async def main():
    async with redis.asyncio.Redis.from_url(sys.argv[1]) as client:
        bf, cf = client.bf(), client.cf()
        assert await bf.create("seen", 0.0001, 1000)
        answers = await asyncio.gather(*(bf.add("seen", "wren") for _ in range(20)))
        assert sum(answers) == 1
        assert await bf.mexists("seen", "wren", "heron") == [1, 0]
        assert (await bf.info("seen")).insertedNum == 1
        assert await cf.insert("nests", ["wren", "wren"], capacity=1000) == [1, 1]
        assert await cf.delete("nests", "wren") == 1
        assert await cf.count("nests", "wren") == 1

        async with client.pipeline() as pipeline:
            pipeline.set("visits", 1).incr("visits").execute_command("BF.ADD", "seen", "finch")
            assert await pipeline.execute() == [True, 2, 1]
        exists = client.register_script("return redis.call('BF.EXISTS', KEYS[1], ARGV[1])")
        assert await exists(keys=["seen"], args=["finch"]) == 1
    print("all checks passed")


asyncio.run(main())
