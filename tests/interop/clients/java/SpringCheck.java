import java.time.Duration;
import java.util.List;
import org.springframework.cache.Cache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.script.RedisScript;

/** Spring Data Redis over Lettuce. Argument: the server's URL. */
final class SpringCheck {
    private SpringCheck() {}

    public static void main(String[] args) {
        var factory = new LettuceConnectionFactory(LettuceConnectionFactory.createRedisConfiguration(args[0]));
        factory.afterPropertiesSet();
        try {
            StringRedisTemplate template = new StringRedisTemplate(factory);
            filters(template);
            cache(factory, template);
        } finally {
            factory.destroy();
        }
        System.out.println("all checks passed");
    }

    private static void filters(StringRedisTemplate template) {
        var add = RedisScript.of("return redis.call('BF.ADD', KEYS[1], ARGV[1])", Boolean.class);
        var exists = RedisScript.of("return redis.call('BF.EXISTS', KEYS[1], ARGV[1])", Boolean.class);
        assert template.execute(add, List.of("seen"), "wren");
        assert template.execute(exists, List.of("seen"), "wren");
        assert !template.execute(exists, List.of("seen"), "heron");
        assert !template.opsForValue().setBit("bits", 4_000_000, true);
        assert template.opsForValue().getBit("bits", 4_000_000);
    }

    private static void cache(LettuceConnectionFactory factory, StringRedisTemplate template) {
        var writer = RedisCacheWriter.create(factory, RedisCacheWriter.RedisCacheWriterConfigurer::immediateWrites);
        var defaults = RedisCacheConfiguration.defaultCacheConfig().entryTtl(Duration.ofHours(1));
        Cache cache = RedisCacheManager.builder(writer).cacheDefaults(defaults).build().getCache("users");
        assert cache.get("ada", () -> "Ada Lovelace").equals("Ada Lovelace");
        assert cache.putIfAbsent("ada", "another").get().equals("Ada Lovelace");
        assert template.getExpire("users::ada") > 3000;
        cache.put("grace", "Grace Hopper");
        cache.evict("ada");
        assert cache.get("ada") == null && cache.get("grace") != null;
        cache.clear();
        assert cache.get("grace") == null && template.hasKey("seen");
    }
}
