//! Wall-clock time for each item with `appendfsync always`, and the floor that the disk sets.

use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use crate::contender::Contender;
use crate::load::{Batch, Load, drive};
use crate::{Options, compared, heading};

const TURN: Duration = Duration::from_millis(700);
const FLOOR_WRITES: usize = 500;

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
        "One bare sync",
        "Peer, everysec",
        "Peer, no log",
    ]);
    for (name, target, load) in rows().into_iter().filter(|(name, ..)| options.wants(name)) {
        let mut contenders = options.contenders(&["--appendfsync", "always"]);
        let durable = contenders.len();
        for settings in [["--appendfsync", "everysec"], ["--appendonly", "no"]] {
            contenders.extend(options.peer.iter().map(|peer| Contender::peer(peer, &settings)));
        }
        let medians = options.medians(&mut contenders, |server| {
            [nanos_for_each_item(server, &load), bare_sync(server).as_nanos() as f64]
        });

        let missed = medians.get(1).is_some_and(|peer| peer[0] / medians[0][0] < target);
        let note = if missed { ", missed" } else { "" };
        let times = compared(medians[..durable].iter().map(|median| median[0]), 0);
        // No server can acknowledge more with one sync than the clients have in flight.
        let floor = medians[0][1] / (Batch::new(&load, 0).units * load.connections) as f64;
        let [everysec, no_log] =
            [2, 3].map(|who| medians.get(who).map_or("-".into(), |peer| format!("{:.0}", peer[0])));
        println!("| {name} | {times} | {target}{note} | {floor:.0} | {everysec} | {no_log} |");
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

/// The cheapest durable write: a few bytes over ones that are on disk already, and a sync.
fn bare_sync(server: &Contender) -> Duration {
    let record = [1; 64];
    let file = tempfile::tempfile_in(server.home.path()).unwrap();
    file.write_all_at(&vec![0; FLOOR_WRITES * record.len()], 0).unwrap();
    file.sync_all().unwrap();
    let started = Instant::now();
    for number in 0..FLOOR_WRITES {
        file.write_all_at(&record, (number * record.len()) as u64).unwrap();
        file.sync_data().unwrap();
    }
    started.elapsed() / FLOOR_WRITES as u32
}
