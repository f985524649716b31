//! A large filter moves from the peer while it is being written to.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::peer::{self, assert_same_filters, number_from_environment};
use crate::redis_server::{run_all, wait_for_follower, wait_for_link};
use crate::support::{Connection, PATIENCE, wait_until};

const BATCH: u64 = 10_000;

/// Sends `command` with the numbers as eight-byte items, and counts the answers of 1.
fn count_ones(connection: &mut Connection, command: &str, numbers: Range<u64>) -> u64 {
    let batches = numbers.clone().step_by(BATCH as usize);
    let batches = batches.map(|first| first..numbers.end.min(first + BATCH));
    let ones = |batch: Range<u64>| {
        connection.count(command, &Vec::from_iter(batch.map(u64::to_le_bytes))) as u64
    };
    batches.map(ones).sum()
}

/// Two connections, so that the server works on one batch while the next is being made.
fn count_ones_in_halves(port: u16, command: &str, end: u64) -> u64 {
    std::thread::scope(|scope| {
        let halves = [0..end / 2, end / 2..end]
            .map(|half| scope.spawn(move || count_ones(&mut Connection::to(port), command, half)));
        halves.into_iter().map(|half| half.join().unwrap()).sum()
    })
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn a_filter_migrates_under_writes_and_ends_with_the_same_bytes() {
    let (size, peer) =
        (number_from_environment("BLOOMGATE_MIGRATION_ITEMS", 200_000), peer::start(&[]));
    let mut theirs = peer.connect();
    // Filled to its capacity, so that it grows a layer during the move.
    run_all(&mut theirs, &[&format!("BF.RESERVE big 0.01 {size}"), "CF.RESERVE nests 1000000"]);
    let (mut added, mut counted) = (size, count_ones_in_halves(peer.port, "BF.MADD big", size));
    while counted < size - size.min(1000) {
        let missing = size - counted - 500;
        counted += count_ones(&mut theirs, "BF.MADD big", added..added + missing);
        added += missing;
    }

    let (stopped, started, filled) = (AtomicBool::new(false), Instant::now(), added);
    let (mut follower, sync_time) = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = peer.connect();
            while !stopped.load(Relaxed) && started.elapsed() < 2 * PATIENCE {
                count_ones(&mut writer, "BF.MADD big", added..added + 100);
                let (kept, deleted) = (format!("kept:{added}"), format!("deleted:{added}"));
                assert_eq!(writer.count("CF.INSERT nests ITEMS", &[&kept, &deleted]), 2);
                assert_eq!(writer.run_with("CF.DEL nests", &[deleted]), "1");
                added += 100;
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let follower = peer.follower(&[]);
        let mut ours = follower.connect();
        wait_for_link(&mut ours);
        let (sync_time, synced) = (started.elapsed(), theirs.run("BF.CARD big").int());
        wait_until("more writes are followed", || ours.run("BF.CARD big").int() > synced + 20_000);
        stopped.store(true, Relaxed);
        (follower, sync_time)
    });
    wait_for_follower(&mut theirs, &mut follower.connect());
    follower.connect().run("REPLICAOF NO ONE").assert_ok();
    assert_eq!(theirs.info_number("sync_full"), 1);

    follower.crash_and_restart();
    let mut ours = follower.connect();
    assert_same_filters(&mut theirs, &mut ours);
    assert!(ours.run("BF.INFO big FILTERS").items()[0].int() > 1, "the filter has not grown");
    assert_eq!(count_ones_in_halves(follower.port, "BF.MEXISTS big", added), added);
    println!(
        "{filled} items in {} bytes synced in {sync_time:.2?}; {} more were added during the move",
        ours.run("BF.INFO big SIZE").items()[0].int(),
        added - filled
    );
}
