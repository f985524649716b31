//! Open-loop latency: requests leave on a schedule, and each is timed from when it was due.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::contender::Contender;
use crate::footprint::make_full_filter;
use crate::load::{Batch, Load, drive};
use crate::{Options, heading};

const CONNECTIONS: usize = 8;
const TURN: Duration = Duration::from_secs(4);
/// Every reply here is `:0` or `:1`.
const REPLY_BYTES: usize = 4;

/// Sends `request` at `rate` a second, and `event` once on a connection of its own. Returns the
/// 50th and 99.9th percentile and the maximum, in milliseconds.
fn measure(server: &Contender, request: &str, rate: f64, event: &str) -> [f64; 3] {
    let connect = || {
        let stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).unwrap();
        stream
    };
    let mut lines: Vec<_> =
        (0..CONNECTIONS).map(|_| (connect(), VecDeque::new(), 0, Vec::new())).collect();
    let (mut batch, mut event_line) =
        (Batch::new(&Load::of(request), fastrand::u64(1 << 40..1 << 60)), Some(connect()));
    let (total, started) = ((rate * TURN.as_secs_f64()) as usize, Instant::now());
    let (mut sent, mut delays, mut input, mut _open) =
        (0, Vec::with_capacity(total), [0; 4096], None);
    for turn in (0..CONNECTIONS).cycle() {
        let now = started.elapsed();
        if let Some(mut line) = event_line.take_if(|_| now > TURN / 8) {
            line.write_all(format!("{}\r\n", event.replace("; ", "\r\n")).as_bytes()).unwrap();
            _open = Some(line);
        }
        while sent < total && sent as f64 / rate <= now.as_secs_f64() {
            let (_, due, _, unsent) = &mut lines[sent % CONNECTIONS];
            due.push_back(sent as f64 / rate);
            unsent.extend_from_slice(batch.refilled());
            sent += 1;
        }
        let (stream, due, received, unsent) = &mut lines[turn];
        let unless_blocked = |outcome: std::io::Result<usize>| {
            outcome
                .or_else(
                    |error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) },
                )
                .unwrap()
        };
        if !unsent.is_empty() {
            unsent.drain(..unless_blocked(stream.write(unsent)));
        } else if !due.is_empty() {
            let len = unless_blocked(stream.read(&mut input));
            assert!(!input[..len].contains(&b'-'), "{}", input[..len].escape_ascii());
            *received += len;
            delays.extend(
                due.drain(..*received / REPLY_BYTES)
                    .map(|due| (started.elapsed().as_secs_f64() - due) * 1e3),
            );
            *received %= REPLY_BYTES;
        }
        if delays.len() == total {
            break;
        }
    }
    delays.sort_by(f64::total_cmp);
    [0.5, 0.999, 1.0].map(|share| delays[((total - 1) as f64 * share) as usize])
}

pub fn run(options: &Options) {
    let mut contenders: Vec<_> = options
        .contenders(&[])
        .into_iter()
        .map(Contender::started)
        .inspect(make_full_filter)
        .collect();
    let unpipelined = Load { connections: 50, ..Load::of("BF.ADD f @new") };
    let most =
        drive(&contenders[contenders.len() - 1], &unpipelined, &mut (1 << 32), u64::MAX, TURN / 2);
    let rate = most.units as f64 / most.wall.as_secs_f64() / 2.0;
    let title = format!("Milliseconds, at {rate:.0} requests a second on a 500 MB filter");
    heading(&[
        &title,
        "Peer p50",
        "Peer p99.9",
        "Peer max",
        "Bloomgate p50",
        "Bloomgate p99.9",
        "Bloomgate max",
    ]);

    let gigabyte = "BF.RESERVE big 0.01 780000000; BF.MADD big a b c d e f g h i j k l m n o p q r s t u v w x y z";
    let about_to_grow = "DEL big; BF.RESERVE big 0.01 20000 EXPANSION 28000";
    let growth = format!(
        "BF.MADD big {}",
        (0..5000).map(|number| format!("x{number}")).collect::<Vec<_>>().join(" ")
    );
    for (name, request, setup, event) in [
        ("BF.EXISTS", "BF.EXISTS f @new", "", "PING"),
        ("BF.ADD", "BF.ADD f @new", "", "PING"),
        ("BF.ADD during a snapshot", "BF.ADD f @new", "", "BGSAVE"),
        ("BF.ADD while a 1 GB filter is deleted", "BF.ADD f @new", gigabyte, "DEL big"),
        ("BF.ADD while a filter grows by 1 GB", "BF.ADD f @new", about_to_grow, &growth),
    ] {
        if !options.wants(name) {
            continue;
        }
        let medians = options.medians(&mut contenders, |server| {
            server.run(setup);
            if !setup.is_empty() {
                // Enough adds to touch every page of the one, and nearly to fill the other.
                crate::load::fill(
                    server,
                    &Load::of("BF.MADD big @new*1000"),
                    if setup == gigabyte { 1_000_000 } else { 19_000 },
                );
                std::thread::sleep(Duration::from_secs(1));
            }
            let figures = measure(server, request, rate, event);
            crate::support::wait_until("no snapshot is running", || !server.is_saving());
            figures
        });
        let cells = |who: usize| {
            medians.get(who).map_or("- | - | -".into(), |figures| {
                figures.map(|figure| format!("{figure:.2}")).join(" | ")
            })
        };
        println!("| {name} | {} | {} |", cells(1), cells(0));
    }
}
