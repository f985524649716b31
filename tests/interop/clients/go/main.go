// Checks go-redis and go-zero's Bloom filter. The argument is the server's URL.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"reflect"

	"github.com/redis/go-redis/v9"
	"github.com/zeromicro/go-zero/core/bloom"
	zero "github.com/zeromicro/go-zero/core/stores/redis"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func expect[T any](got, want T) {
	if !reflect.DeepEqual(got, want) {
		log.Panicf("got %v, want %v", got, want)
	}
}

func goRedis(options redis.Options, protocol int) {
	options.Protocol = protocol
	client := redis.NewClient(&options)
	ctx := context.Background()
	must(client.FlushAll(ctx).Result())

	must(client.BFReserve(ctx, "seen", 0.0001, 1000).Result())
	expect(must(client.BFMAdd(ctx, "seen", "wren", "wren").Result()), []bool{true, false})
	expect(must(client.BFExists(ctx, "seen", "heron").Result()), false)
	expect(must(client.BFInfo(ctx, "seen").Result()).Capacity, 1000)
	expect(must(client.CFAdd(ctx, "nests", "wren").Result()), true)
	expect(must(client.CFInfo(ctx, "nests").Result()).NumItemsInserted, 1)

	must(client.CMSInitByDim(ctx, "counts", 1000, 5).Result())
	expect(must(client.CMSIncrBy(ctx, "counts", "wren", 3).Result()), []int64{3})
	must(client.TopKReserve(ctx, "top", 2).Result())
	must(client.TopKAdd(ctx, "top", "wren").Result())
	expect(must(client.TopKList(ctx, "top").Result()), []string{"wren"})
	must(client.TDigestCreate(ctx, "times").Result())
	must(client.TDigestAdd(ctx, "times", 1, 2, 3).Result())
	expect(must(client.TDigestMax(ctx, "times").Result()), 3)

	must(client.TxPipelined(ctx, func(pipeline redis.Pipeliner) error {
		pipeline.SetBit(ctx, "bits", 4_000_000, 1)
		pipeline.HSet(ctx, "user", "name", "ada")
		return nil
	}))
	expect(must(client.GetBit(ctx, "bits", 4_000_000).Result()), 1)
	expect(must(client.HGetAll(ctx, "user").Result()), map[string]string{"name": "ada"})
}

func goZero(options redis.Options) {
	store := zero.MustNewRedis(zero.RedisConf{Host: options.Addr, Pass: options.Password, Type: zero.NodeType})
	filter := bloom.New(store, "guard", 1_000_000)
	for number := range 200 {
		expect(filter.Add(fmt.Appendf(nil, "user:%d", number)), nil)
	}
	for number := range 200 {
		expect(must(filter.Exists(fmt.Appendf(nil, "user:%d", number))), true)
		expect(must(filter.Exists(fmt.Appendf(nil, "stranger:%d", number))), false)
	}
}

func main() {
	options := *must(redis.ParseURL(os.Args[1]))
	goRedis(options, 2)
	goRedis(options, 3)
	goZero(options)
	fmt.Println("all checks passed")
}
