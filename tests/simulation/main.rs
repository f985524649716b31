//! Runs the real failover machine on simulated servers, among seeded faults.
//!
//! After each step it checks the promise: a server that may say "absent" has every acknowledged
//! write. When the faults stop, it checks that service returns.
//!
//! `SIMULATION_SEEDS=0..1000000 cargo test --release --test simulation` runs more seeds, and with a
//! single seed, `SIMULATION_TRACE=1` prints each step.

mod clients;
mod driver;
mod faults;
mod host;
mod network;
mod recovery;
mod world;

use std::ops::Range;

use world::{Sabotage, World};

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SIMULATION_SEEDS") else { return 0..3000 };
    let (first, end) = range.split_once("..").expect("SIMULATION_SEEDS is like 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_server_says_absent_for_an_acknowledged_write_and_service_returns() {
    let mut acknowledged = 0;
    let mut failures = Vec::new();
    let mut primaries = 0;
    let mut operators = 0;
    for seed in seeds() {
        let mut world = World::new(seed, None);
        if let Err(failure) = world.run() {
            world.trace_servers();
            failures.push(format!("seed {seed}, at {} ms: {failure:?}", world.now / 1000));
        }
        acknowledged += u64::from(world.acknowledged.count_ones());
        primaries += world.reigns.len() as u64;
        operators += u64::from(world.needed_operator);
    }
    let runs = seeds().count() as u64;
    println!("{runs} runs: {acknowledged} writes, {primaries} reigns, {operators} for an operator");
    assert!(
        failures.is_empty(),
        "{} failed: {:#?}",
        failures.len(),
        &failures[..failures.len().min(20)]
    );
    // A simulation in which nothing happens would keep the promise too.
    assert!(runs < 100 || acknowledged > 15 * runs && primaries > 2 * runs);
}

#[track_caller]
fn assert_caught(sabotage: Sabotage) {
    let breaks_promise = |seed| {
        matches!(World::new(seed, Some(sabotage)).run(), Err(world::Failure::FalseAbsent { .. }))
    };
    let seed = (0..20_000).find(|&seed| breaks_promise(seed));
    println!("{sabotage:?} is first caught by seed {seed:?}");
    assert!(seed.is_some());
}

#[test]
fn it_catches_a_primary_that_does_not_wait_for_its_replicas() {
    assert_caught(Sabotage::AcknowledgesAlone);
}

#[test]
fn it_catches_a_replica_that_confirms_what_is_not_on_its_disk() {
    assert_caught(Sabotage::ConfirmsUnsynced);
}

#[test]
fn it_catches_a_timeout_that_drops_a_replica_without_witnesses() {
    assert_caught(Sabotage::TimeoutDecides);
}

#[test]
fn it_catches_witnesses_that_do_not_record_their_word() {
    assert_caught(Sabotage::ForgetsRecord);
}

#[test]
fn it_catches_a_lease_on_a_clock_that_stops_in_a_pause() {
    assert_caught(Sabotage::ClockStops);
}

#[test]
fn it_catches_a_server_that_follows_a_primary_which_lacks_its_writes() {
    assert_caught(Sabotage::FollowsAnyone);
}
