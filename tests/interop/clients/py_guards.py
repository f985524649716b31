"""Libraries that keep a Bloom filter of their own in a bitmap. Argument: the server's URL."""

import asyncio
import sys

import redis
from cashews import Cache
from pottery import BloomFilter as PotteryFilter
from scrapy_redis_bloomfilter.bloomfilter import BloomFilter as ScrapyFilter

USERS = [f"user:{number}" for number in range(200)]
STRANGERS = [f"stranger:{number}" for number in range(200)]


def scrapy_filter(client):
    seen = ScrapyFilter(client, "dupefilter", bit=27, hash_number=6)
    for user in USERS:
        seen.insert(user)
    assert all(seen.exists(user) for user in USERS)
    assert not any(seen.exists(stranger) for stranger in STRANGERS)


def pottery_filter(client):
    seen = PotteryFilter(num_elements=10_000, false_positives=1e-6, redis=client, key="pottery")
    seen.add(USERS[0])
    seen.update(USERS[1:])
    assert all(user in seen for user in USERS)
    assert not any(seen.contains_many(*STRANGERS))
    assert 190 <= len(seen) <= 210


async def cashews_guard(url):
    cache = Cache()
    cache.setup(url, suppress=False)
    asked = []

    @cache.bloom(name="users:{name}", capacity=10_000, false_positives=0.01)
    async def exists(name):
        asked.append(name)
        return name in USERS

    for user in USERS:
        await exists.set(user)
    asked.clear()
    assert all([await exists(user) for user in USERS])
    assert not any([await exists(stranger) for stranger in STRANGERS])
    assert asked == USERS
    await cache.set("page", {"title": "home"}, expire=60, tags=["pages"])
    assert await cache.get("page") == {"title": "home"}
    await cache.delete_tags("pages")
    assert await cache.get("page") is None
    await cache.close()


connection = redis.Redis.from_url(sys.argv[1])
scrapy_filter(connection)
pottery_filter(connection)
asyncio.run(cashews_guard(sys.argv[1]))
print("all checks passed")
