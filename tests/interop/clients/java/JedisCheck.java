import java.net.URI;
import java.util.List;
import java.util.Map;
import redis.clients.jedis.AbstractPipeline;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.Response;

/** Argument: the server's URL. */
final class JedisCheck {
    private JedisCheck() {}

    public static void main(String[] args) {
        try (RedisClient client = RedisClient.create(URI.create(args[0]))) {
            filters(client);
            sketches(client);
            assert client.hset("user", Map.of("name", "ada")) == 1;
            assert client.hgetAll("user").equals(Map.of("name", "ada"));
            assert client.sadd("ids", "1", "2") == 2 && client.sismember("ids", "2");
        }
        System.out.println("all checks passed");
    }

    private static void filters(RedisClient client) {
        assert client.bfReserve("seen", 0.0001, 1000).equals("OK");
        assert client.bfMAdd("seen", "wren", "wren").equals(List.of(true, false));
        assert client.bfMExists("seen", "wren", "heron").equals(List.of(true, false));
        assert client.bfInfo("seen").get("Capacity").equals(1000L);
        assert client.cfAdd("nests", "wren") && client.cfDel("nests", "wren");
        try (AbstractPipeline pipeline = client.pipelined()) {
            pipeline.setbit("bits", 4_000_000, true);
            Response<Boolean> bit = pipeline.getbit("bits", 4_000_000);
            pipeline.sync();
            assert bit.get();
        }
    }

    private static void sketches(RedisClient client) {
        client.cmsInitByDim("counts", 1000, 5);
        assert client.cmsIncrBy("counts", "wren", 3) == 3;
        client.topkReserve("top", 2);
        client.topkAdd("top", "wren", "wren", "finch");
        assert client.topkList("top").equals(List.of("wren", "finch"));
        client.tdigestCreate("times");
        client.tdigestAdd("times", 1, 2, 3);
        assert client.tdigestMax("times") == 3;
        assert client.pfadd("visitors", "a", "b") == 1 && client.pfcount("visitors") == 2;
    }
}
