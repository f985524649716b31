//! Hit rates of a look-aside cache under a Zipf workload, at the same `maxmemory`.

use crate::contender::Contender;
use crate::support::{Reply, encode};
use crate::{Options, heading};

const KEYS: usize = 1_000_000;
const BATCH: usize = 100;
const WARM_UP: usize = 15_000;
const MEASURED: usize = 15_000;

fn hit_rate(server: &Contender, cumulative_weights: &[f64]) -> f64 {
    let (mut client, mut rng, value, mut hits) =
        (server.connect(), fastrand::Rng::with_seed(7), "v".repeat(200), 0);
    for round in 0..WARM_UP + MEASURED {
        let mut draw = || {
            let point = rng.f64() * cumulative_weights[KEYS - 1];
            format!("key:{}", cumulative_weights.partition_point(|&weight| weight < point))
        };
        let keys: Vec<String> = (0..BATCH).map(|_| draw()).collect();
        let replies = client.for_each("GET", &keys);
        let missed: Vec<_> =
            keys.iter().zip(replies).filter(|(_, reply)| *reply == Reply::Nil).collect();
        let mut requests = Vec::new();
        missed
            .iter()
            .for_each(|(key, _)| encode(&mut requests, &["SET", key, &value, "EX", "3600"]));
        client.write(&requests).unwrap();
        missed.iter().for_each(|_| client.receive().unwrap().assert_ok());
        hits += if round >= WARM_UP { BATCH - missed.len() } else { 0 };
    }
    hits as f64 * 100.0 / (MEASURED * BATCH) as f64
}

pub fn run(options: &Options) {
    heading(&["Hit rate, %", "Peer", "Bloomgate"]);
    let weights = (1..=KEYS).map(|rank| (rank as f64).powf(-0.99));
    let cumulative: Vec<f64> = weights
        .scan(0.0, |sum, weight| Some(std::mem::replace(sum, *sum + weight) + weight))
        .collect();
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-ttl"]
        .into_iter()
        .filter(|policy| options.wants(policy))
    {
        let contenders = options.contenders(&["--maxmemory", "32mb", "--maxmemory-policy", policy]);
        let rates: Vec<_> = contenders
            .into_iter()
            .map(|server| format!("{:.1}", hit_rate(&server.started(), &cumulative)))
            .collect();
        println!("| {policy} | {} | {} |", rates.get(1).map_or("-", String::as_str), rates[0]);
    }
}
