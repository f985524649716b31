//! `REPLICAOF` a primary with RedisBloom 2, whose commands do not say what shape a filter gets.

use crate::mock_primary::MockPrimary;
use crate::program::assert_contains;
use crate::redis_server::wait_for_link_error;
use crate::support::{Connection, Server, wait_until};

fn linked(defaults: &[&str], refused: &'static [&str]) -> (MockPrimary, Server, Connection) {
    let primary = MockPrimary::start(defaults, refused);
    let follower = primary.follower();
    let mut replica = follower.connect();
    primary.wait_for(&mut replica);
    (primary, follower, replica)
}

#[track_caller]
fn assert_same_bits(primary: &MockPrimary, replica: &mut Connection, key: &str) {
    primary.wait_for(replica);
    let dump = format!("DUMP {key}");
    assert_eq!(replica.run(&dump).bytes(), primary.data.connect().run(&dump).bytes());
}

#[test]
fn hidden_defaults_are_learned_at_the_cost_of_one_full_sync() {
    let defaults = ["--bf-initial-size", "1000", "--bf-error-rate", "0.001"];
    let (primary, follower, mut replica) = linked(&defaults, &[]);
    for key in ["first", "second", "third"] {
        primary.run(&format!("BF.ADD {key} wren"));
        assert_same_bits(&primary, &mut replica, key);
    }
    primary.run("CF.ADD nests wren");
    assert_same_bits(&primary, &mut replica, "nests");
    assert_eq!(primary.full_syncs(), 2);
    assert_contains(&follower.log(), "\"first\" has capacity 1000, error rate 0.001");
}

#[test]
fn a_filter_is_checked_under_the_name_that_it_moves_to() {
    let (primary, _follower, mut replica) = linked(&["--cf-initial-size", "64"], &[]);
    let commands = ["CF.ADD fresh wren", "RENAME fresh live"];
    primary.run_as(&commands, &commands);
    assert_same_bits(&primary, &mut replica, "live");
}

#[test]
fn a_filter_that_the_primary_has_made_again_since_is_no_mismatch() {
    let (primary, _follower, mut replica) = linked(&[], &[]);
    let catch_up =
        primary.run_lagging("BF.ADD seen wren", ["DEL seen", "BF.RESERVE seen 0.1 5000"]);
    wait_until("the first filter is checked", || replica.info_number("slave_repl_offset") > 0);
    catch_up();
    assert_same_bits(&primary, &mut replica, "seen");
    assert_eq!(primary.full_syncs(), 1);
}

/// RedisBloom 2 does not cap the rate at 0.25, so its filter differs from the one that we make.
#[test]
fn shapes_that_keep_differing_stop_the_link_with_the_cause() {
    let (primary, _follower, mut replica) = linked(&[], &[]);
    primary.run_as(&["BF.RESERVE first 0.2 500"], &["BF.RESERVE first 0.5 500"]);
    assert_same_bits(&primary, &mut replica, "first");
    primary.run_as(&["BF.RESERVE second 0.2 500"], &["BF.RESERVE second 0.5 500"]);
    let error = wait_for_link_error(&mut replica, "stopped following");
    assert_contains(&error, "\"second\" has capacity 500, error rate 0.2,");
    replica.run("BF.EXISTS second wren").assert_error("MASTERDOWN");
}

#[test]
fn a_primary_that_shows_neither_defaults_nor_filters_must_be_vouched_for() {
    let (primary, _follower, mut replica) = linked(&[], &["BF.SCANDUMP"]);
    primary.run("BF.ADD first wren");
    assert_contains(&wait_for_link_error(&mut replica, "BF.SCANDUMP"), "primary-has-same-defaults");
    replica.run("CONFIG SET primary-has-same-defaults yes").assert_ok();
    primary.wait_for(&mut replica);
    primary.run("BF.ADD second wren");
    assert_same_bits(&primary, &mut replica, "second");
}
