//! What the throughput suites run.

use std::ops::RangeInclusive;

use crate::load::{Load, Transport};

const M: u64 = 1_000_000;
/// The share of answers that must be 1, with room for a small filter's false positives.
const NEARLY_ALL: RangeInclusive<f64> = 0.85..=1.0;
const ALL: RangeInclusive<f64> = 1.0..=1.0;
const FEW: RangeInclusive<f64> = 0.0..=0.03;

#[derive(Clone)]
pub struct Workload {
    pub name: String,
    /// The least ratio of the peer's CPU time to ours that we aim for.
    pub target: f64,
    pub settings: &'static [&'static str],
    pub setup: String,
    /// Sent once after the setup, for so many items.
    pub fill: Option<(Load, u64)>,
    pub load: Load,
    /// If set, each turn starts from the setup and sends so many items; otherwise it lasts a second.
    pub fresh_items: Option<u64>,
    /// Whether `@new` starts again from the first item that the fill sent.
    pub repeats_fill: bool,
    pub positive_share: RangeInclusive<f64>,
    /// What the peer runs instead, where it lacks the feature: a setup, and requests.
    pub for_peer: (Option<&'static str>, Option<&'static str>),
    /// How many of the requests' items or replies make one unit of the figure, for us and for the peer.
    pub units_per_figure: (f64, f64),
}

fn workload(
    name: impl Into<String>,
    target: f64,
    setup: impl Into<String>,
    requests: impl Into<String>,
) -> Workload {
    Workload {
        name: name.into(),
        target,
        settings: &[],
        setup: setup.into(),
        fill: None,
        load: Load::of(requests),
        fresh_items: None,
        repeats_fill: false,
        positive_share: NEARLY_ALL,
        for_peer: (None, None),
        units_per_figure: (1.0, 1.0),
    }
}

impl Workload {
    fn with(mut self, change: impl FnOnce(&mut Load)) -> Self {
        change(&mut self.load);
        self
    }

    fn pipelined(self) -> Self {
        self.with(|load| load.pipeline = 64)
    }

    fn over_keys(self, keys: u64) -> Self {
        self.with(|load| load.keys = keys)
    }

    /// Call it after the load's item length and keys are set.
    fn filled(mut self, requests: &str, items: u64) -> Self {
        let fill = Load {
            keys: self.load.keys,
            item_bytes: self.load.item_bytes,
            pipeline: if items > 1000 { 20 } else { 1 },
            ..Load::of(requests)
        };
        (self.fill, self.load.old_items) = (Some((fill, items)), items);
        self
    }

    fn fresh(self, items: u64) -> Self {
        Self { fresh_items: Some(items), ..self }
    }

    fn again(self) -> Self {
        Self { repeats_fill: true, ..self }
    }

    fn expecting(self, positive_share: RangeInclusive<f64>) -> Self {
        Self { positive_share, ..self }
    }

    fn under(self, settings: &'static [&'static str]) -> Self {
        Self { settings, ..self }
    }

    fn peer_sets_up(self, setup: &'static str) -> Self {
        Self { for_peer: (Some(setup), None), ..self }
    }
}

const SMALL: &str = "BF.RESERVE f 0.01 6000000";
const LARGE: &str = "BF.RESERVE f 0.01 100000000";
const CUCKOO: &str = "CF.RESERVE f 6000000";
const MADD: &str = "BF.MADD f @new*100";
const ABSENT: &str = "BF.MEXISTS f @new*100";
const PRESENT: &str = "BF.MEXISTS f @old*100";
const SET: &str = "SET @next 0123456789abcdef";
/// A row under these should cost at most 5% more than the same row without.
const RESTRICTED: &[&str] =
    &["--aclfile", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/server/restricted.acl")];
const CF_FILL: &str = "CF.INSERT f ITEMS @new*100";

/// With no filter to ask, all that is left is the round trip, decoding and replying.
fn floor(shape: &str, requests: &str) -> Workload {
    workload(format!("Floor: a missing key, {shape}"), 1.0, "", requests).expecting(0.0..=0.0)
}

fn bitmaps() -> Vec<Workload> {
    const SETS: &str = "for~_,at~in~ipairs(ARGV)~do~redis.call('SETBIT',KEYS[1],at,1)~end";
    const GETS: &str =
        "local~n=0~for~_,at~in~ipairs(ARGV)~do~n=n+redis.call('GETBIT',KEYS[1],at)~end~return~n";
    let setup = format!("SETBIT f 999999999 0; SCRIPT LOAD {SETS}; SCRIPT LOAD {GETS}");
    let row = |name: &str, target, requests: &str| {
        workload(format!("{name}, pipeline 64, on 125 MB"), target, &setup, requests)
            .pipelined()
            .filled("SETBIT f @bit 1", M)
            .expecting(0.0..=0.3)
    };
    vec![
        row("SETBIT", 3.0, "SETBIT f @bit 1"),
        row("GETBIT", 3.0, "GETBIT f @bit"),
        row("BITFIELD of 7 SET", 2.0, &format!("BITFIELD f{}", " SET u1 @bit 1".repeat(7))),
        row("BITFIELD of 7 GET", 2.0, &format!("BITFIELD f{}", " GET u1 @bit".repeat(7))),
        row(
            "A script of 7 SETBIT",
            2.0,
            "EVALSHA d3f1e227bb5dac0141b9ec0debc3f95f9f472f9c 1 f @bit*7",
        ),
        row(
            "A script of 7 GETBIT",
            2.0,
            "EVALSHA 5af8a1dcec6e3d75743ff8b09257a2ce3b405b6d 1 f @bit*7",
        ),
    ]
}

/// As Redisson's `RBloomFilter` adds or checks 100 items: a script reads its settings, and then 7
/// bits for each item.
fn redisson() -> Vec<Workload> {
    let row = |name: &str, call: &str| {
        let script = format!(
            "assert(redis.call('hget',KEYS[1],'size')=='1')~assert(redis.call('hget',KEYS[1],'k')=='7')~\
             local~n=0~for~i=1,#ARGV~do~if~redis.call({call})==0~then~n=n+1~end~end~return~n"
        );
        let setup = "SETBIT f 999999999 0; HSET {f}:config size 1 k 7";
        workload(name, 2.0, setup, format!("EVAL {script} 2 {{f}}:config f @bit*700"))
            .filled("SETBIT f @bit 1", M)
            .expecting(0.0..=1.0)
    };
    vec![
        row("A script like Redisson's add of 100", "'setbit',KEYS[2],ARGV[i],1"),
        row("A script like Redisson's contains of 100", "'getbit',KEYS[2],ARGV[i]"),
    ]
}

fn sketches() -> Vec<Workload> {
    let counts = "CMS.INITBYPROB c 0.001 0.01";
    let increments = format!("CMS.INCRBY c{}", " @new 1".repeat(100));
    let mut rng = fastrand::Rng::with_seed(1);
    let values: String = (0..100).map(|_| format!(" {:.3}", rng.f64() * 1000.0)).collect();
    let any = 0.0..=1.0;
    vec![
        workload("CMS.INCRBY x100", 3.0, counts, &increments).expecting(ALL),
        workload("CMS.QUERY x100", 3.0, counts, "CMS.QUERY c @old*100")
            .filled(&increments, M)
            .expecting(ALL),
        workload("TOPK.ADD x100", 3.0, "TOPK.RESERVE t 50 2000 7 0.9", "TOPK.ADD t @new*100")
            .expecting(any.clone()),
        workload("PFADD x100", 3.0, "", "PFADD h @new*100").expecting(any.clone()),
        workload("TDIGEST.ADD x100", 2.0, "TDIGEST.CREATE d", format!("TDIGEST.ADD d{values}"))
            .expecting(any),
    ]
}

pub fn targets() -> Vec<Workload> {
    let absent = |name: &str, target, requests| {
        workload(name, target, SMALL, requests).filled(MADD, 6 * M).expecting(FEW)
    };
    let many = |name: &str, target, requests| {
        workload(name, target, "", requests)
            .pipelined()
            .over_keys(100_000)
            .filled("BF.MADD @next @new*20", 2 * M)
    };
    let strings = |name: &str, requests| {
        workload(name, 2.0, "", requests).pipelined().over_keys(M).filled(SET, M).expecting(ALL)
    };
    let collection =
        |name: &str, requests| workload(name, 2.0, "", requests).pipelined().expecting(ALL);
    let redis_layout = |name: &str, setup: &'static str, requests| {
        workload(name, 2.0, format!("{setup} LAYOUT redis"), requests).peer_sets_up(setup)
    };
    vec![
        workload("BF.MADD x100, capacity 6M", 5.0, SMALL, MADD).fresh(6 * M),
        absent("BF.MEXISTS x100, absent", 4.5, ABSENT),
        absent("BF.MEXISTS x1000, absent", 15.0, "BF.MEXISTS f @new*1000"),
        absent("BF.EXISTS, pipeline 64", 7.0, "BF.EXISTS f @new").pipelined(),
        workload("BF.MADD x100, capacity 100M", 5.5, LARGE, MADD).filled(MADD, M),
        workload("BF.MEXISTS x100, present, capacity 100M", 6.0, LARGE, PRESENT)
            .filled(MADD, 5 * M)
            .expecting(ALL),
        workload("BF.ADD, pipeline 64, capacity 100M", 9.0, LARGE, "BF.ADD f @new")
            .pipelined()
            .filled(MADD, M),
        workload("BF.ADD, unpipelined, 50 connections", 1.3, SMALL, "BF.ADD f @new")
            .with(|load| load.connections = 50),
        absent("BF.EXISTS, unpipelined, 50 connections", 1.25, "BF.EXISTS f @new")
            .with(|load| load.connections = 50),
        many("BF.ADD, pipeline 64, over 100,000 small filters", 3.5, "BF.ADD @key @new")
            .fresh(2 * M),
        many("BF.EXISTS, pipeline 64, over 100,000 small filters", 3.0, "BF.EXISTS @key @new")
            .expecting(FEW),
        workload("BF.MADD x100, never reserved, 2M items", 5.5, "", MADD).fresh(2 * M),
        workload("BF.MEXISTS x100, never reserved, 2M items", 5.5, "", ABSENT)
            .filled(MADD, 2 * M)
            .expecting(FEW),
        workload("CF.ADD, pipeline 64", 7.0, CUCKOO, "CF.ADD f @new")
            .pipelined()
            .fresh(3 * M)
            .expecting(ALL),
        workload("CF.DEL, pipeline 64", 7.0, CUCKOO, "CF.DEL f @new")
            .pipelined()
            .filled(CF_FILL, 3 * M)
            .fresh(2 * M)
            .expecting(ALL)
            .again(),
        workload("CF.MEXISTS x100", 4.0, CUCKOO, "CF.MEXISTS f @new*100")
            .filled(CF_FILL, 5 * M)
            .expecting(FEW),
        strings("GET, pipeline 64", "GET @key"),
        strings("GET, pipeline 64, under an ACL user", "GET @key").under(RESTRICTED),
        absent("BF.EXISTS, pipeline 64, under an ACL user", 7.0, "BF.EXISTS f @new")
            .pipelined()
            .under(RESTRICTED),
        strings("SET, pipeline 64", "SET @key 0123456789abcdef"),
        collection("HSET, pipeline 64", "HSET h @new 0123456789abcdef").fresh(2 * M),
        collection("HGET, pipeline 64", "HGET h @old").filled("HSET h @new 0123456789abcdef", M),
        collection("SADD, pipeline 64", "SADD s @new").fresh(2 * M),
        collection("SISMEMBER, pipeline 64", "SISMEMBER s @old").filled("SADD s @new*100", M),
        collection(
            "HSET, pipeline 64, over 100,000 small hashes",
            "HSET @key @new 0123456789abcdef",
        )
        .over_keys(100_000)
        .fresh(M),
        collection("HGET, pipeline 64, over 100,000 small hashes", "HGET @key name")
            .over_keys(100_000)
            .filled("HSET @next id 7 city london name ada", 100_000),
        redis_layout("BF.MADD x100, RedisBloom's layout", SMALL, MADD).fresh(6 * M),
        redis_layout("BF.MEXISTS x100, RedisBloom's layout", SMALL, ABSENT)
            .filled(MADD, 6 * M)
            .expecting(FEW),
        redis_layout("CF.INSERT x100, RedisBloom's layout", CUCKOO, CF_FILL)
            .fresh(5 * M)
            .expecting(ALL),
        redis_layout("CF.MEXISTS x100, RedisBloom's layout", CUCKOO, "CF.MEXISTS f @new*100")
            .filled(CF_FILL, 5 * M)
            .expecting(FEW),
        floor("x100", "BF.MEXISTS none @new*100"),
        floor("x1000", "BF.MEXISTS none @new*1000"),
    ]
    .into_iter()
    .chain(bitmaps())
    .chain(redisson())
    .chain(sketches())
    .collect()
}

pub fn survey() -> Vec<Workload> {
    let mut rows = Vec::new();
    let both = |rows: &mut Vec<Workload>,
                what: &str,
                setup: &str,
                filled: u64,
                change: &dyn Fn(Workload) -> Workload| {
        rows.push(
            change(workload(format!("BF.MADD x100, {what}"), 2.0, setup, MADD)).fresh(filled),
        );
        rows.push(
            change(workload(format!("BF.MEXISTS x100, {what}"), 2.0, setup, PRESENT))
                .filled(MADD, filled)
                .expecting(ALL),
        );
    };
    for (bytes, items) in [(4, 2 * M), (100, 2 * M), (1000, M / 4)] {
        both(&mut rows, &format!("{bytes}-byte items"), SMALL, items, &|row| {
            row.with(|load| load.item_bytes = bytes)
        });
    }
    for rate in ["0.1", "1e-4", "1e-9"] {
        both(
            &mut rows,
            &format!("rate {rate}"),
            &format!("BF.RESERVE f {rate} 6000000"),
            2 * M,
            &|row| row,
        );
    }
    // Filled first, so that neither server is timed while the kernel gives it pages.
    let huge = |name: &str, requests| {
        let name = format!("{name} x100, capacity 2 billion (peer: 1 billion)");
        workload(name, 2.0, "BF.RESERVE f 0.01 2000000000", requests)
            .peer_sets_up("BF.RESERVE f 0.01 1000000000")
            .filled(MADD, 2 * M)
    };
    rows.extend([huge("BF.MADD", MADD), huge("BF.MEXISTS", PRESENT).expecting(ALL)]);
    for (name, transport) in
        [("RESP3", Transport::Resp3), ("TLS", Transport::Tls), ("Unix socket", Transport::Unix)]
    {
        both(&mut rows, name, SMALL, 2 * M, &|row| row.with(|load| load.transport = transport));
    }
    for (name, setup) in [
        ("COUNTING", "BF.RESERVE f 0.01 6000000 COUNTING"),
        ("WINDOW", "BF.RESERVE f 0.01 6000000 WINDOW 3600"),
    ] {
        both(&mut rows, &format!("{name} (peer: plain)"), setup, 4 * M, &|row| {
            row.peer_sets_up(SMALL)
        });
    }
    let present = |name: &str, target, requests: &str| {
        workload(name, target, SMALL, requests).filled(MADD, 2 * M).expecting(ALL)
    };
    for (batch, target) in [(1, 1.0), (10, 2.0), (10_000, 2.0), (1_000_000, 2.0)] {
        let connections = if batch > 10_000 { 1 } else { 16 };
        rows.push(
            present(&format!("BF.MEXISTS x{batch}"), target, &format!("BF.MEXISTS f @old*{batch}"))
                .with(|load| load.connections = connections),
        );
    }
    rows.push(floor("x10", "BF.MEXISTS none @new*10"));
    rows.push(floor("x1, 1 connection", "BF.MEXISTS none @new").with(|load| load.connections = 1));
    for (clients, connections) in [("1 connection", 1), ("5,000 connections", 5000)] {
        rows.push(
            present(&format!("BF.EXISTS, unpipelined, {clients}"), 1.0, "BF.EXISTS f @old")
                .with(|load| load.connections = connections),
        );
        rows.push(
            workload(format!("BF.ADD, unpipelined, {clients}"), 1.0, SMALL, "BF.ADD f @new")
                .with(|load| load.connections = connections),
        );
    }
    let strings = |name: &str, target, requests| {
        workload(name, target, "", requests).pipelined().over_keys(M).filled(SET, M)
    };
    let guard_setup = format!("{SMALL}; BF.ADD f user; BF.READY f");
    let guard = |name: &str, target| Workload {
        for_peer: (
            Some("BF.RESERVE f 0.01 6000000; BF.ADD f user"),
            Some("BF.EXISTS f user; GET @key"),
        ),
        units_per_figure: (1.0, 2.0),
        ..workload(name, target, &guard_setup, "BF.GUARD f user GET @key")
            .over_keys(100_000)
            .filled(SET, 100_000)
            .expecting(ALL)
    };
    const SOURCE: &str = "return~redis.call('BF.EXISTS',KEYS[1],ARGV[1])";
    let script = format!("EVAL {SOURCE} 1 f @old");
    const SCRIPT_BY_SHA: &str = "EVALSHA a621d5d8d744b34819f648302daa0090b9b97773 1 f @old";
    rows.extend([
        workload("BF.MEXISTS x100, capacity 100", 2.0, "BF.RESERVE f 0.01 100", PRESENT)
            .filled("BF.ADD f @new", 100)
            .expecting(ALL),
        workload("BF.ADD, pipeline 64, creating a million filters", 2.0, "", "BF.ADD @next @new")
            .pipelined()
            .over_keys(M)
            .fresh(M),
        workload("BF.EXISTS, pipeline 64, over a million filters", 2.0, "", "BF.EXISTS @key @new")
            .pipelined()
            .over_keys(M)
            .filled("BF.ADD @next @new", M)
            .expecting(FEW),
        Workload {
            units_per_figure: (0.75, 0.75),
            ..workload(
                "Mixed pipeline: BF.ADD, BF.EXISTS, CF.ADD, GET",
                2.0,
                format!("{LARGE}; CF.RESERVE c 30000000"),
                "BF.ADD f @new; BF.EXISTS f @last; CF.ADD c @last; GET @key",
            )
        }
        .with(|load| load.pipeline = 16)
        .over_keys(100_000)
        .filled(SET, 100_000),
        workload(
            "CF.ADD and CF.DEL in turn, pipeline 64",
            2.0,
            CUCKOO,
            "CF.ADD f @new; CF.DEL f @last",
        )
        .with(|load| load.pipeline = 32)
        .filled(CF_FILL, 5 * M)
        .expecting(ALL),
        workload("CF.INSERT x100, up to its capacity", 2.0, CUCKOO, CF_FILL)
            .fresh(6 * M)
            .expecting(ALL),
        workload(
            "MULTI, 64 BF.ADD, EXEC",
            2.0,
            LARGE,
            format!("MULTI; {}EXEC", "BF.ADD f @new; ".repeat(64)),
        )
        .filled(MADD, M),
        workload(
            "MULTI, BF.ADD, SET, EXEC, pipeline 16",
            2.0,
            LARGE,
            "MULTI; BF.ADD f @new; SET @key v; EXEC",
        )
        .with(|load| load.pipeline = 16)
        .over_keys(100_000),
        present("EVAL of one BF.EXISTS, pipeline 64", 1.0, &script).pipelined(),
        present("EVAL of one BF.EXISTS, unpipelined", 1.0, &script),
        Workload {
            setup: format!("{SMALL}; SCRIPT LOAD {SOURCE}"),
            ..present("EVALSHA of one BF.EXISTS, pipeline 64", 1.0, SCRIPT_BY_SHA).pipelined()
        },
        guard("BF.GUARD GET (peer: BF.EXISTS, GET), pipeline 64", 2.0).pipelined(),
        guard("BF.GUARD GET (peer: BF.EXISTS, then GET), unpipelined", 2.0)
            .with(|load| (load.connections, load.one_at_a_time) = (50, true)),
        strings("GET, unpipelined", 1.0, "GET @key").with(|load| load.pipeline = 1),
        strings("SET, unpipelined", 1.0, "SET @key 0123456789abcdef")
            .with(|load| load.pipeline = 1),
        strings("MGET x100", 1.0, "MGET @key*100").with(|load| load.pipeline = 1),
        workload("SET of 1,000 bytes, pipeline 64", 1.0, "", "SET @key @new")
            .pipelined()
            .over_keys(100_000)
            .with(|load| load.item_bytes = 1000),
        workload("SET with 200 ms to live, pipeline 64", 1.0, "", "SET @next v PX 200")
            .pipelined()
            .over_keys(100 * M),
        workload("SET under eviction, pipeline 64", 1.0, "", "SET @next 0123456789abcdef")
            .pipelined()
            .over_keys(100 * M)
            .filled("SET @key 0123456789abcdef", M)
            .under(&["--maxmemory", "32mb", "--maxmemory-policy", "allkeys-lru"]),
        strings("SCAN COUNT 1000", 1.0, "SCAN 0 COUNT 1000").with(|load| load.pipeline = 1),
    ]);
    rows
}
