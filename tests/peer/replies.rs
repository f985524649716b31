//! The same random commands get the same replies, and leave the same bits.

use std::collections::BTreeMap;

use crate::peer::{self, assert_same_filters, comparable, number_from_environment};
use crate::random_commands::RandomCommands;
use crate::redis_server::run_all;
use crate::support::Server;

const COMMANDS_PER_SEED: usize = 2000;

fn compare_in(protocol: &str) {
    let (peer, server) = (peer::start(&[]), Server::start(&["--filter-layout", "redis"]));
    let (mut theirs, mut ours) = (peer.connect(), server.connect());
    let mut differences = BTreeMap::new();
    for seed in 0..number_from_environment("BLOOMGATE_SEEDS", 20) {
        for connection in [&mut theirs, &mut ours] {
            run_all(connection, &[&format!("HELLO {protocol}"), "FLUSHALL"]);
        }
        let mut in_step = true;
        for (step, command) in RandomCommands::new(seed).take(COMMANDS_PER_SEED).enumerate() {
            let (expected, reply) =
                (comparable(&mut theirs, &command), comparable(&mut ours, &command));
            if reply != expected {
                let replies = format!("  peer: {expected:?}\n  ours: {reply:?}\n");
                differences
                    .entry(replies)
                    .or_insert(format!("seed {seed}, step {step}: {command}\n"));
                // After two refusals the servers still hold the same, so there is more to find.
                in_step = reply.is_error() && expected.is_error();
                if !in_step {
                    break;
                }
            }
        }
        if in_step {
            assert_same_filters(&mut theirs, &mut ours);
        }
    }
    let report: String = differences.into_iter().flat_map(|(replies, at)| [at, replies]).collect();
    assert!(report.is_empty(), "{report}");
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn random_commands_get_the_peers_replies_in_resp2() {
    compare_in("2");
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn random_commands_get_the_peers_replies_in_resp3() {
    compare_in("3");
}
