//! Server CPU time for each item, and the wall-clock rate beside it.

use std::time::Duration;

use crate::contender::Contender;
use crate::load::{Load, Transport, drive, fill};
use crate::support::{free_port, wait_until};
use crate::workloads::Workload;
use crate::{Options, compared, heading};

const TURN: Duration = Duration::from_secs(1);
/// Past every item that a fill sends.
const FIRST_UNSENT_ITEM: u64 = 1 << 28;

fn prepare(server: &mut Contender, workload: &Workload) {
    server.start_empty();
    server.run(workload.for_peer.0.filter(|_| server.is_peer).unwrap_or(&workload.setup));
    if let Some((load, items)) = &workload.fill {
        fill(server, load, *items);
    }
}

pub fn run(options: &Options, workloads: Vec<Workload>) {
    heading(&[
        "Workload",
        "Peer, ns",
        "Bloomgate, ns",
        "Ratio",
        "Target",
        "Peer, M/s",
        "Bloomgate, M/s",
    ]);
    for workload in workloads.iter().filter(|workload| options.wants(&workload.name)) {
        let mut contenders = options.contenders(workload.settings);
        for server in &mut contenders {
            server.tls_port =
                if workload.load.transport == Transport::Tls { free_port() } else { 0 };
            if workload.fresh_items.is_none() {
                prepare(server, workload);
            }
        }
        let mut next_item = FIRST_UNSENT_ITEM;
        let medians = options.medians(&mut contenders, |server| {
            if workload.fresh_items.is_some() {
                prepare(server, workload);
                next_item = if workload.repeats_fill { 0 } else { FIRST_UNSENT_ITEM };
            }
            let requests = workload
                .for_peer
                .1
                .filter(|_| server.is_peer)
                .map_or_else(|| workload.load.requests.clone(), String::from);
            let (units, time) =
                workload.fresh_items.map_or((u64::MAX, TURN), |items| (items, Duration::MAX));
            let outcome = drive(
                server,
                &Load { requests, ..workload.load.clone() },
                &mut next_item,
                units,
                time,
            );
            let share = outcome.answers.positive as f64
                / (outcome.answers.positive + outcome.answers.negative) as f64;
            assert!(
                workload.positive_share.contains(&share),
                "{}: {share} of the answers were positive",
                workload.name
            );
            let figures = outcome.units as f64
                / if server.is_peer {
                    workload.units_per_figure.1
                } else {
                    workload.units_per_figure.0
                };
            [outcome.cpu.as_nanos() as f64 / figures, figures / outcome.wall.as_secs_f64() / 1e6]
        });
        let missed = medians.get(1).is_some_and(|peer| peer[0] / medians[0][0] < workload.target);
        let peer_rate = medians.get(1).map_or("-".into(), |peer| format!("{:.2}", peer[1]));
        let (cpu, note) = (
            compared(medians.iter().map(|median| median[0]), 0),
            if missed { ", missed" } else { "" },
        );
        println!(
            "| {} | {cpu} | {}{note} | {peer_rate} | {:.2} |",
            workload.name, workload.target, medians[0][1]
        );
    }
}

/// The replica shares the second core with the load.
pub fn replicas(options: &Options) {
    heading(&["Adds, in thousands a second", "No replica", "replica-ack no", "replica-ack yes"]);
    let single =
        |pipeline, connections| Load { pipeline, connections, ..Load::of("BF.ADD f @new") };
    for (name, load) in [
        ("BF.ADD, 1 connection", single(1, 1)),
        ("BF.ADD, 50 connections", single(1, 50)),
        ("BF.ADD, pipeline 64", single(64, 16)),
        ("BF.MADD x100", Load::of("BF.MADD f @new*100")),
    ] {
        let rates = [None, Some("no"), Some("yes")].map(|waits| {
            let settings = ["--replica-ack", waits.unwrap_or("yes")];
            let mut primary = [Contender::bloomgate(&settings).started()];
            primary[0].run("BF.RESERVE f 0.01 100000000");
            let _replica = waits.map(|_| {
                let mut replica = Contender::bloomgate(&[
                    "--replicaof",
                    "127.0.0.1",
                    &primary[0].port.to_string(),
                ]);
                replica.cores = "1";
                replica.start();
                wait_until("the replica is in sync", || {
                    replica.connect().info_number("replica_in_sync") == 1
                });
                replica
            });
            let mut next_item = 0;
            let medians = options.medians(&mut primary, |server| {
                let outcome = drive(server, &load, &mut next_item, u64::MAX, TURN);
                [outcome.units as f64 / outcome.wall.as_secs_f64() / 1e3]
            });
            format!("{:.0}", medians[0][0])
        });
        println!("| {name} | {} |", rates.join(" | "));
    }
}
