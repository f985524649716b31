//! Wall-clock time for each item with `appendfsync always`.
//!
//! The floor is Bloomgate's time with no log, and the least that a sync can add to it.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::time::ClockId;

use crate::contender::{Contender, LOAD_CORE, SERVER_CORE, pin_thread};
use crate::load::{Batch, Load, drive};
use crate::{Options, compared, heading};

const TURN: Duration = Duration::from_millis(700);
const FLOOR_WRITES: u32 = 300;

fn rows() -> [(&'static str, f64, Load); 4] {
    let add = |pipeline, connections| Load { pipeline, connections, ..Load::of("BF.ADD f @new") };
    [
        ("BF.MADD x100", 4.0, Load::of("BF.MADD f @new*100")),
        ("BF.ADD, pipeline 64", 5.0, add(64, 16)),
        ("BF.ADD, unpipelined, 50 connections", 1.5, add(1, 50)),
        ("BF.ADD, unpipelined, 1 connection", 1.5, add(1, 1)),
    ]
}

pub fn run(options: &Options) {
    heading(&[
        "Workload, ns for each item",
        "Peer, always",
        "Bloomgate, always",
        "Ratio",
        "Target",
        "Floor",
        "One whole bare sync",
        "Bloomgate, no log",
        "Peer, everysec",
        "Peer, no log",
    ]);
    for (name, target, load) in rows().into_iter().filter(|(name, ..)| options.wants(name)) {
        let mut contenders = options.contenders(&["--appendfsync", "always"]);
        let durable = contenders.len();
        contenders.push(Contender::bloomgate(&["--appendonly", "no"]));
        for settings in [["--appendfsync", "everysec"], ["--appendonly", "no"]] {
            contenders.extend(options.peer.iter().map(|peer| Contender::peer(peer, &settings)));
        }
        let medians = options.medians(&mut contenders, |server| {
            let sync = bare_sync(server, ClockId::CLOCK_MONOTONIC).as_nanos() as f64;
            [nanos_for_each_item(server, &load), least_sync_nanos(server, &load), sync]
        });

        let missed = durable == 2 && medians[1][0] / medians[0][0] < target;
        let note = if missed { ", missed" } else { "" };
        let times = compared(medians[..durable].iter().map(|median| median[0]), 0);
        let floor = medians[durable][0] + medians[durable][1];
        let sync = medians[durable][2];
        let others = [0, 1, 2].map(|who| {
            medians.get(durable + who).map_or("-".into(), |median| format!("{:.0}", median[0]))
        });
        println!(
            "| {name} | {times} | {target}{note} | {floor:.0} | {sync:.0} | {} |",
            others.join(" | ")
        );
    }
}

fn nanos_for_each_item(server: &mut Contender, load: &Load) -> f64 {
    server.start_empty();
    server.run("BF.RESERVE f 0.01 6000000");
    let outcome = drive(server, load, &mut 0, 6_000_000, TURN);
    server.kill();
    let new = outcome.answers.positive as f64 / outcome.units as f64;
    assert!((0.98..=1.0).contains(&new), "{new} of the items were new");
    outcome.wall.as_nanos() as f64 / outcome.units as f64
}

/// What the disk must add to each item, at best: one bare sync for all that the clients have in
/// flight. A lone connection waits for all of it. Others can hide the wait, but not the CPU time.
fn least_sync_nanos(server: &Contender, load: &Load) -> f64 {
    let clock = match load.connections {
        1 => ClockId::CLOCK_MONOTONIC,
        _ => ClockId::CLOCK_THREAD_CPUTIME_ID,
    };
    let in_flight = Batch::new(load, 0).units * load.connections;
    bare_sync(server, clock).as_nanos() as f64 / in_flight as f64
}

/// A few bytes written over ones that are on disk already, and synced. It runs on the server's
/// core, since the cost depends on which core takes the disk's interrupts.
fn bare_sync(server: &Contender, clock: ClockId) -> Duration {
    let now = || Duration::from(clock.now().unwrap());
    let file = tempfile::tempfile_in(server.home.path()).unwrap();
    let write = || file.write_all_at(&[1; 64], 0).and_then(|()| file.sync_data()).unwrap();
    pin_thread(SERVER_CORE);
    write();
    let started = now();
    (0..FLOOR_WRITES).for_each(|_| write());
    let took = now() - started;
    pin_thread(LOAD_CORE);
    took / FLOOR_WRITES
}
