//! `REPLICAOF` the peer: its stream must mean here what it meant there.

use crate::peer::{self, assert_same_filters, number_from_environment};
use crate::random_commands::RandomCommands;
use crate::redis_server::{Redis, run_all, wait_for_follower, wait_for_link};
use crate::support::{Connection, Server, items, wait_until};

#[rustfmt::skip]
const OTHER_DEFAULTS: [&str; 8] = [
    "CONFIG SET bf-error-rate 0.0003", "CONFIG SET bf-initial-size 37", "CONFIG SET bf-expansion-factor 3",
    "CONFIG SET cf-initial-size 64", "CONFIG SET cf-bucket-size 3", "CONFIG SET cf-max-iterations 7",
    "CONFIG SET cf-expansion-factor 2", "CONFIG SET cf-max-expansions 6",
];

struct Pair {
    theirs: Connection,
    ours: Connection,
    _servers: (Redis, Server),
}

impl Pair {
    fn after(commands: &[&str]) -> Self {
        let peer = peer::start(&[]);
        run_all(&mut peer.connect(), commands);
        let follower = peer.follower(&[]);
        wait_for_link(&mut follower.connect());
        Self { theirs: peer.connect(), ours: follower.connect(), _servers: (peer, follower) }
    }

    #[track_caller]
    fn assert_becomes_equal(&mut self) {
        wait_for_follower(&mut self.theirs, &mut self.ours);
        assert_same_filters(&mut self.theirs, &mut self.ours);
    }
}

fn follow_random_commands(settings: &[&str]) {
    let mut pair = Pair::after(settings);
    for seed in 0..number_from_environment("BLOOMGATE_SEEDS", 20) {
        eprintln!("seed {seed}");
        pair.theirs.run("FLUSHALL").assert_ok();
        RandomCommands::new(seed).take(2000).for_each(|command| drop(pair.theirs.run(&command)));
        pair.assert_becomes_equal();
    }
    assert_eq!(pair.theirs.info_number("sync_full"), 1);
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn random_commands_are_followed() {
    follow_random_commands(&[]);
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn random_commands_are_followed_under_the_primarys_own_defaults() {
    follow_random_commands(&OTHER_DEFAULTS);
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn defaults_that_change_under_a_link_give_the_same_bits() {
    let mut pair = Pair::after(&["CONFIG SET bf-expansion-factor 0 cf-expansion-factor 0"]);
    let added = items("item", 0..1000);
    for (round, (change, add)) in (1..).zip([
        ("bf-initial-size 5000", "BF.MADD bloom"),
        ("cf-initial-size 4096", "CF.INSERT cuckoo ITEMS"),
        ("bf-error-rate 0.0001", "BF.INSERT tight CAPACITY 2000 ITEMS"),
    ]) {
        run_all(&mut pair.theirs, &[&format!("CONFIG SET {change}")]);
        pair.theirs.run_with(add, &added);
        pair.assert_becomes_equal();
        assert_eq!(pair.theirs.info_number("sync_full"), 1 + round, "{change}");
    }

    // Nothing but the filter itself shows this change.
    #[rustfmt::skip]
    run_all(&mut pair.theirs, &[
        "MULTI", "CONFIG SET bf-initial-size 77", "BF.ADD brief x", "CONFIG SET bf-initial-size 5000", "EXEC",
    ]);
    pair.assert_becomes_equal();
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn changed_defaults_are_noticed_by_a_user_who_may_not_read_filters() {
    let peer = peer::start(&[]);
    let mut theirs = peer.connect();
    run_all(&mut theirs, &["ACL SETUSER mover on >secret +psync +replconf +config|get"]);
    let follower = peer.follower(&["--masteruser", "mover", "--masterauth", "secret"]);
    let mut ours = follower.connect();
    wait_for_link(&mut ours);
    for change in ["PING", "CONFIG SET bf-initial-size 5000"] {
        run_all(&mut theirs, &["DEL seen", change, "BF.ADD seen wren"]);
        wait_for_follower(&mut theirs, &mut ours);
        assert_same_filters(&mut theirs, &mut ours);
    }
    assert_eq!(theirs.info_number("sync_full"), 2);
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn sloppy_options_mean_what_they_meant_to_the_peer() {
    #[rustfmt::skip]
    let commands = [
        "BF.RESERVE a 0.01 1000 FOO", "BF.RESERVE a 0.01 1000 COUNTING", "BF.RESERVE a 0.01 1000 SEED 7",
        "BF.RESERVE a 0.01 1000 EXP 4", "BF.RESERVE a 0.01 1000 FOO EXPANSION 4", "BF.RESERVE a 0.01 10 LAYOUT native",
        "BF.RESERVE nonscaling 0.01 1000", "BF.RESERVE a 0.01 1000 NONSCALING NONSCALING",
        "BF.INSERT a CAP 1000 ITEMS x", "BF.INSERT a c 50 er 0.001 ex 4 i x y", "BF.INSERT a NONSC ITEMS x",
        "BF.INSERT a CAPACITY 10 CAPACITY 500 ITEMS x", "BF.INSERT a EXPANSION 4 NONSCALING ITEMS x",
        "BF.INSERT a ITEMS ITEMS CAPACITY 5", "BF.INSERT items ITEMS x",
        "CF.RESERVE a 1000 FOO BAR", "CF.RESERVE a 1000 ERROR 0.001", "CF.RESERVE a 1000 BUCKET 4",
        "CF.RESERVE a 1000 EXPANSION 2 EXPANSION 4", "CF.RESERVE expansion 8", "CF.RESERVE bucketsize 4 FOO 1 X 2",
        "CF.INSERT a CAP 500 ITEMS x", "CF.INSERTNX a c 500 i x x", "CF.INSERT a CAPACITY 8 CAPACITY 500 ITEMS x",
    ];
    let (mut pair, mut accepted) = (Pair::after(&[]), 0);
    for command in commands {
        eprintln!("{command}");
        run_all(&mut pair.theirs, &["FLUSHALL", "BF.ADD marker x"]);
        accepted += usize::from(!pair.theirs.run(command).is_error());
        pair.assert_becomes_equal();
    }
    assert!(accepted >= 20, "the peer accepted only {accepted}");
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn a_cuckoo_filter_may_grow_as_far_as_the_primary_allows() {
    let mut pair = Pair::after(&["CONFIG SET cf-max-expansions 100", "CF.RESERVE nests 16"]);
    pair.theirs.run_with("CF.INSERT nests ITEMS", &items("item", 0..1000));
    assert!(pair.theirs.run("CF.INFO nests").field("Number of filters").int() > 32);
    pair.assert_becomes_equal();
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn filters_that_the_primary_loads_renames_or_scripts_are_followed() {
    let (mut pair, source) = (Pair::after(&[]), peer::start(&[]));
    peer::create_assorted_filters(&mut source.connect());
    peer::copy_by_dump(&mut source.connect(), &mut pair.theirs);
    peer::add_to_assorted_filters(&mut pair.theirs, "later");
    for chunk in source.connect().scandump("BF", "grown") {
        pair.theirs.loadchunk("BF", "loaded", &chunk).assert_ok();
    }
    run_all(&mut pair.theirs, &["BF.ADD loaded later"]);
    let script = "return redis.call('BF.MADD', 'scripted', 'a', 'b')";
    assert_eq!(pair.theirs.call(&["EVAL", script, "0"]), "[1, 1]");
    run_all(&mut pair.theirs, &["MULTI", "RENAME grown moved", "CF.ADD grown x", "EXEC"]);
    pair.assert_becomes_equal();
}

/// Of a cuckoo filter's chunks, Redis 8.8 replicates only the header.
#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn a_cuckoo_filter_that_the_primary_loads_in_chunks_is_never_falsely_absent() {
    let (mut pair, added) = (Pair::after(&["CF.RESERVE nests 1000"]), items("item", 0..500));
    assert_eq!(pair.theirs.count("CF.INSERT nests ITEMS", &added), added.len());
    for chunk in pair.theirs.scandump("CF", "nests") {
        pair.theirs.loadchunk("CF", "loaded", &chunk).assert_ok();
    }
    wait_for_follower(&mut pair.theirs, &mut pair.ours);
    assert_eq!(pair.ours.count("CF.MEXISTS loaded", &added), added.len());

    // The next write to it makes us fetch the bits in a full sync.
    run_all(&mut pair.theirs, &["CF.ADD loaded later"]);
    wait_until("there is another full sync", || pair.theirs.info_number("sync_full") == 2);
    pair.assert_becomes_equal();
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn the_guard_lets_everything_through_until_the_move_is_over() {
    let mut pair = Pair::after(&["BF.ADD seen wren"]);
    pair.assert_becomes_equal();
    assert_eq!(pair.ours.run("BF.GUARD seen heron"), "1");
    run_all(&mut pair.ours, &["REPLICAOF NO ONE", "BF.READY seen"]);
    assert_eq!(pair.ours.run("BF.GUARD seen heron"), "0");
    assert_eq!(pair.ours.run("BF.GUARD seen wren"), "1");
}
