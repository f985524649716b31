import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.redisson.Redisson;
import org.redisson.api.RBloomFilter;
import org.redisson.api.RBloomFilterNative;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Arguments: the server's URL, and nothing, or "fill" or "check" with a range of users. */
final class RedissonCheck {
    private RedissonCheck() {}

    public static void main(String[] args) throws Exception {
        Config config = new Config();
        config.useSingleServer().setAddress(args[0]).setConnectionMinimumIdleSize(2);
        RedissonClient client = Redisson.create(config);
        try {
            if (args.length == 1) {
                ownFilter(client);
                nativeFilter(client);
                lock(client);
            } else {
                List<String> users = items("user", Integer.parseInt(args[2]), Integer.parseInt(args[3]));
                fillOrCheck(client.getBloomFilter("users"), args[1].equals("fill"), users);
            }
        } finally {
            client.shutdown(0, 5, TimeUnit.SECONDS);
        }
        System.out.println("all checks passed");
    }

    private static List<String> items(String prefix, int first, int end) {
        return IntStream.range(first, end).mapToObj(number -> prefix + number).toList();
    }

    private static void fillOrCheck(RBloomFilter<String> filter, boolean fills, List<String> users) {
        if (fills) {
            filter.tryInit(1_000_000, 0.01);
        }
        for (int at = 0; at < users.size(); at += 500) {
            List<String> batch = users.subList(at, Math.min(at + 500, users.size()));
            if (fills) {
                filter.add(batch);
            }
            assert filter.contains(batch) == batch.size() : "users from " + at + " are absent";
        }
        assert filter.contains(items("stranger", 0, 1000)) < 30;
    }

    private static void ownFilter(RedissonClient client) {
        RBloomFilter<String> filter = client.getBloomFilter("own");
        assert filter.tryInit(10_000, 0.001);
        assert !client.getBloomFilter("own").tryInit(5, 0.1);
        assert filter.add("wren") && !filter.add("wren");
        assert filter.add(items("bird", 0, 100)) == 100;
        assert filter.contains("wren") && !filter.contains("heron");
        assert filter.count() == 101 && filter.getExpectedInsertions() == 10_000;
        assert filter.expire(java.time.Duration.ofHours(1));
        filter.rename("renamed");
        assert client.<String>getBloomFilter("renamed").contains("bird7");
        assert filter.delete() && !filter.isExists();
    }

    private static void nativeFilter(RedissonClient client) {
        RBloomFilterNative<String> filter = client.getBloomFilterNative("native");
        filter.init(0.001, 10_000);
        assert filter.add("wren") && !filter.add("wren");
        assert filter.add(List.of("wren", "finch")).equals(Set.of("finch"));
        assert filter.exists("finch") && !filter.exists("heron");
        assert filter.count() == 2 && filter.getInfo().getCapacity() == 10_000;
    }

    private static void lock(RedissonClient client) throws Exception {
        RLock lock = client.getLock("rebuild");
        lock.lock();
        lock.lock();
        assert lock.getHoldCount() == 2;
        assert !CompletableFuture.supplyAsync(lock::tryLock).get();
        CompletableFuture<Void> waiter = CompletableFuture.runAsync(() -> {
            lock.lock();
            lock.unlock();
        });
        lock.unlock();
        lock.unlock();
        // Well before the lock would expire, so the message of its release has arrived.
        waiter.get(20, TimeUnit.SECONDS);
        assert !lock.isLocked();
    }
}
