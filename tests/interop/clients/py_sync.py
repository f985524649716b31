"""redis-py's blocking client. Arguments: the server's URL, and a protocol or none."""

import sys

import redis


def bloom(client):
    bf = client.bf()
    assert bf.create("seen", 0.0001, 1000, expansion=4)
    assert bf.add("seen", "wren") == 1
    assert bf.madd("seen", "wren", "finch") == [0, 1]
    assert bf.exists("seen", "finch") == 1
    assert bf.mexists("seen", "wren", "heron") == [1, 0]
    assert bf.insert("fixed", ["a", "b"], capacity=50, error=0.0001, noScale=True) == [1, 1]
    assert bf.card("seen") == 2
    assert info_field(bf.info("seen"), "capacity", b"Capacity") == 1000
    assert info_field(bf.info("seen"), "expansionRate", b"Expansion rate") == 4
    copy_in_chunks(bf, "seen", "seen-copy")
    assert bf.mexists("seen-copy", "wren", "heron") == [1, 0]


def cuckoo(client):
    cf = client.cf()
    assert cf.create("nests", 1000, expansion=2, bucket_size=4, max_iterations=30)
    assert cf.add("nests", "wren") == 1
    assert cf.addnx("nests", "wren") == 0
    assert cf.insert("nests", ["wren", "finch"]) == [1, 1]
    assert cf.insertnx("nests", ["finch"], nocreate=True) == [0]
    assert cf.count("nests", "wren") == 2
    assert cf.delete("nests", "finch") == 1
    assert cf.mexists("nests", "wren", "finch") == [1, 0]
    assert info_field(cf.info("nests"), "deletedNum", b"Number of items deleted") == 1
    assert info_field(cf.info("nests"), "bucketSize", b"Bucket size") == 4
    copy_in_chunks(cf, "nests", "nests-copy")
    assert cf.exists("nests-copy", "wren") == 1


def info_field(info, attribute, key):
    """redis-py gives the bare map if RESP3 is asked for, and an object otherwise."""
    return info[key] if isinstance(info, dict) else getattr(info, attribute)


def copy_in_chunks(family, source, target):
    iterator, chunk = family.scandump(source, 0)
    while iterator:
        family.loadchunk(target, iterator, chunk)
        iterator, chunk = family.scandump(source, iterator)


def pipelines(client):
    for transaction in (True, False):
        pipeline = client.pipeline(transaction=transaction)
        pipeline.set("visits", 1, ex=5000).incr("visits")
        pipeline.execute_command("BF.EXISTS", "seen", "wren")
        assert pipeline.execute() == [True, 2, 1]
    pipeline = client.pipeline()
    pipeline.bf().add("seen", "owl")
    pipeline.bf().exists("seen", "owl")
    assert pipeline.execute() == [1, 1]
    with client.pipeline() as pipeline:
        pipeline.watch("visits")
        client.incr("visits")
        pipeline.multi()
        pipeline.incr("visits")
        try:
            pipeline.execute()
        except redis.WatchError:
            return
    raise AssertionError("the watched key's change went unnoticed")


def scripts(client):
    add = client.register_script("return redis.call('BF.ADD', KEYS[1], ARGV[1])")
    assert [add(keys=["seen"], args=["swift"]) for _ in range(2)] == [1, 0]
    with client.lock("lock", timeout=5000) as lock:
        assert lock.extend(10)
    assert not client.exists("lock")


def guard(client):
    client.execute_command("BF.READY", "seen")
    client.set("bird:wren", "small")
    assert client.execute_command("BF.GUARD", "seen", "heron", "GET", "bird:heron") == 0
    assert client.execute_command("BF.GUARD", "seen", "wren", "GET", "bird:wren") == b"small"


def administration(client):
    assert client.info()["db0"]["keys"] == client.dbsize() == len(set(client.scan_iter()))
    assert client.client_info()["lib-name"].startswith("redis-py")
    assert client.client_id() in [int(each["id"]) for each in client.client_list()]
    assert client.config_set("slowlog-log-slower-than", 0)
    assert client.config_get("maxclients") == {"maxclients": "10000"}
    assert client.slowlog_get(1)[0]["command"].startswith(b"CONFIG")
    assert client.command()["bf.add"]["arity"] == 3
    assert len(client.module_list()) == 1


def messages(client):
    with client.pubsub() as subscriber:
        subscriber.subscribe("news")
        assert subscriber.get_message(timeout=60)["type"] == "subscribe"
        assert client.publish("news", "hello") == 1
        assert subscriber.get_message(timeout=60)["data"] == b"hello"


options = {"protocol": int(sys.argv[2])} if len(sys.argv) > 2 else {}
with redis.Redis.from_url(sys.argv[1], **options) as connected:
    for check in (bloom, cuckoo, pipelines, scripts, guard, administration, messages):
        check(connected)
print("all checks passed")
