//! The filters in process: beside the `fastbloom` crate, by kind, and on several threads.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use bloomgate::filter::{AddOptions, BATCH, BloomParams, CuckooParams, Filter};
use bloomgate::internals::commands::TABLE;
use bloomgate::internals::config::Settings;
use bloomgate::internals::engine::{self, Scratch, Session};
use bloomgate::internals::node::Node;
use bloomgate::internals::persist::Machine;
use bloomgate::internals::resp::{Reply, Requests};

const CAPACITY: u64 = 100_000_000;
const MEASURED: u64 = 10_000_000;

/// Nanoseconds for each item, given in slices of a thousand.
fn time(numbers: std::ops::Range<u64>, mut work: impl FnMut(&[[u8; 16]]) -> usize) -> (f64, usize) {
    let (started, mut items, mut total) = (Instant::now(), [[b'i'; 16]; 1000], 0);
    for first in numbers.clone().step_by(items.len()) {
        (first..)
            .zip(&mut items)
            .for_each(|(number, item)| item[8..].copy_from_slice(&number.to_le_bytes()));
        total += work(black_box(&items));
    }
    (started.elapsed().as_nanos() as f64 / (numbers.end - numbers.start) as f64, total)
}

fn ones(answers: impl IntoIterator<Item = bool>) -> usize {
    answers.into_iter().filter(|&answer| answer).count()
}

fn beside_fastbloom() {
    let mut ours =
        Filter::bloom(BloomParams { scaling: false, ..BloomParams::new(CAPACITY, 0.01) }).unwrap();
    let mut theirs =
        fastbloom::BloomFilter::with_false_pos(0.01).seed(&1).expected_items(CAPACITY as usize);
    println!(
        "\n| 100 million items at 1%, ns | fastbloom | Bloomgate | Ratio |\n|---|--:|--:|--:|"
    );
    let row = |name: &str, (theirs, _): (f64, usize), (ours, _): (f64, usize)| {
        println!("| {name} | {theirs:.1} | {ours:.1} | {:.2} |", theirs / ours)
    };
    let added = time(0..CAPACITY, |items| ones(items.iter().map(|item| theirs.insert(item))));
    row(
        "Add, in batches",
        added,
        time(0..CAPACITY, |items| ones(ours.insert_many(items).unwrap())),
    );
    for (name, first) in [("present", 0), ("absent", CAPACITY)] {
        let numbers = first..first + MEASURED;
        let of_theirs =
            time(numbers.clone(), |items| ones(items.iter().map(|item| theirs.contains(item))));
        let batched = time(numbers.clone(), |items| ones(ours.contains_many(items)));
        row(&format!("Look up {name} items, in batches"), of_theirs, batched);
        row(
            &format!("Look up {name} items, one by one"),
            of_theirs,
            time(numbers, |items| ones(items.iter().map(|item| ours.contains(item)))),
        );
        let percent = |found: usize| found as f64 * 100.0 / MEASURED as f64;
        println!(
            "| Of those, % found | {:.3} | {:.3} | |",
            percent(of_theirs.1),
            percent(batched.1)
        );
    }
    println!(
        "| MiB | {:.1} | {:.1} | |",
        theirs.num_bits() as f64 / 8.0 / 1048576.0,
        ours.bytes() as f64 / 1048576.0
    );

    let mut union = ours.blank().unwrap().build().unwrap();
    union.merge(&ours, &[0]).unwrap();
    let started = Instant::now();
    union.merge(&ours, &union.plan_merge(&[&ours]).unwrap().counts).unwrap();
    println!("\nMerging: {:.1} GB/s", ours.bytes() as f64 / started.elapsed().as_nanos() as f64);
    let gigabyte = Filter::bloom(BloomParams::new(780_000_000, 0.01)).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(2));
    let started = Instant::now();
    black_box(gigabyte.estimate());
    println!(
        "Estimating the error rate of {} MB: {:?}",
        gigabyte.bytes() / 1_000_000,
        started.elapsed()
    );
}

fn kinds() {
    const ITEMS: u64 = 2_000_000;
    const WINDOW: u64 = 1000;
    println!("\n| Kind, when full | Asked | Measured | Bits an item |\n|---|--:|--:|--:|");
    for rate in [0.01, 0.001] {
        let plain = BloomParams::new(ITEMS, rate);
        for (name, filter) in [
            ("Bloom", Filter::bloom(plain)),
            ("Bloom, NONSCALING", Filter::bloom(BloomParams { scaling: false, ..plain })),
            ("Cuckoo", Filter::cuckoo(CuckooParams::new(ITEMS, rate))),
            ("Window", Filter::bloom(BloomParams { window: Some(WINDOW), ..plain })),
            ("Counting", Filter::bloom(BloomParams { counting: true, ..plain })),
        ] {
            let (mut filter, mut added) = (filter.unwrap(), 0);
            // A window is at its fullest just before it forgets.
            time(0..if name == "Window" { ITEMS * 5 / 2 } else { ITEMS }, |items| {
                for batch in items.chunks(BATCH) {
                    let digests: Vec<_> =
                        batch.iter().map(|item| filter.hasher().digest(item)).collect();
                    filter
                        .add_growing(
                            &digests,
                            AddOptions { now: added * WINDOW / ITEMS, only_new: false },
                        )
                        .unwrap();
                }
                added += items.len() as u64;
                0
            });
            let (_, found) =
                time(1 << 40..(1 << 40) + MEASURED, |items| ones(filter.contains_many(items)));
            let (measured, bits) = (
                found as f64 * 100.0 / MEASURED as f64,
                filter.bytes() as f64 * 8.0 / ITEMS as f64,
            );
            println!("| {name} | {}% | {measured:.3}% | {bits:.2} |", rate * 100.0);
        }
    }
}

/// Runs commands as a connection does, with the log on, but without a socket.
struct InProcess(Session, Requests, Reply, Scratch);

impl InProcess {
    fn new(node: &Arc<Node>) -> Self {
        Self(
            Session::new(&TABLE, Arc::clone(node), Arc::default()),
            Requests::default(),
            Reply::default(),
            Scratch::default(),
        )
    }

    fn run(&mut self, node: &Node, request: &[u8]) {
        let Self(session, requests, reply, scratch) = self;
        requests.buffer.extend_from_slice(request);
        requests.decode(session.limits()).unwrap();
        engine::execute(node, session, requests, reply, scratch);
        assert!(requests.ready() == 0 && !reply.buffer.starts_with(b"-"));
        if !scratch.held.is_empty() {
            node.storage.log.write_all().unwrap();
        }
        scratch.held.clear();
        reply.buffer.clear();
    }
}

/// Millions of items a second. `key` gives each thread's filter.
fn rate_on_threads(
    node: &Arc<Node>,
    threads: usize,
    command: &str,
    key: impl Fn(usize) -> String + Sync,
) -> f64 {
    let work = |thread: usize| {
        let (mut client, mut request) = (InProcess::new(node), Reply::default());
        request.array(1002);
        [command, &key(thread)].into_iter().for_each(|word| request.bulk(word));
        let (start, first) = (request.buffer.len(), fastrand::u64(..1 << 60));
        time(first..first + MEASURED, |items| {
            request.buffer.truncate(start);
            items.iter().for_each(|item| request.bulk(item));
            client.run(node, &request.buffer);
            0
        })
    };
    let started = Instant::now();
    std::thread::scope(|scope| {
        (0..threads).for_each(|thread| drop(scope.spawn(move || work(thread))))
    });
    (threads as u64 * MEASURED) as f64 / started.elapsed().as_secs_f64() / 1e6
}

fn threads() {
    println!("\n| Millions of items a second | One thread | Two | Ratio |\n|---|--:|--:|--:|");
    for (name, command, filters, append_only) in [
        ("BF.MADD x1000 on separate filters", "BF.MADD", 2, true),
        ("Floor: the same without a log", "BF.MADD", 2, false),
        ("BF.MEXISTS x1000 on one filter", "BF.MEXISTS", 1, true),
    ] {
        let home = tempfile::TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let settings = Settings { dir: home.path().into(), append_only, ..Settings::default() };
        let node = Arc::new(Node::open(settings, None, Machine::default()).unwrap());
        node.load(std::time::Duration::ZERO).unwrap();
        InProcess::new(&node)
            .run(&node, b"BF.RESERVE f0 0.01 200000000\r\nBF.RESERVE f1 0.01 200000000\r\n");
        // So that lookups meet bits, and no turn meets a page fault.
        rate_on_threads(&node, 2, "BF.MADD", |thread| format!("f{thread}"));
        let mut turns = [0; 7].map(|_| {
            [1, 2].map(|threads| {
                rate_on_threads(&node, threads, command, |thread| format!("f{}", thread % filters))
            })
        });
        turns.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
        let [one, two] = turns[turns.len() / 2];
        println!("| {name} | {one:.1} | {two:.1} | {:.2} |", two / one);
    }
}

/// Single-item commands in pipelines, on one filter (which makes runs) and on two by turns.
fn pipelines() {
    println!("\n| Pipelined, ns an item | One filter | Two by turns |\n|---|--:|--:|");
    let home = tempfile::TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let settings = Settings { dir: home.path().into(), append_only: false, ..Settings::default() };
    let node = Arc::new(Node::open(settings, None, Machine::default()).unwrap());
    node.load(std::time::Duration::ZERO).unwrap();
    let mut client = InProcess::new(&node);
    client.run(&node, b"BF.RESERVE B0 0.01 20000000\r\nBF.RESERVE B1 0.01 20000000\r\n");
    client.run(&node, b"CF.RESERVE C0 20000000\r\nCF.RESERVE C1 20000000\r\n");
    for command in ["BF.ADD", "BF.EXISTS", "CF.ADD", "CF.DEL"] {
        let keys = [0, 1].map(|number| format!("{}{number}", &command[..1]));
        let [one, two] = [1, 2].map(|filters| {
            let mut request = Reply::default();
            let turn = |turn: u64| {
                let first = (turn * 2 + filters as u64) << 32;
                let send = |items: &[[u8; 16]]| {
                    request.buffer.clear();
                    for (item, key) in items.iter().zip(keys[..filters].iter().cycle()) {
                        request.bulks([command.as_bytes(), key.as_bytes(), item]);
                    }
                    client.run(&node, &request.buffer);
                    0
                };
                time(first..first + 500_000, send).0
            };
            (0..7).map(turn).fold(f64::MAX, f64::min)
        });
        println!("| {command} | {one:.1} | {two:.1} |");
    }
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // As the server does.
    rustix::thread::disable_transparent_huge_pages(false).unwrap();
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, part) in [
        ("fastbloom", beside_fastbloom as fn()),
        ("kinds", kinds),
        ("threads", threads),
        ("pipelines", pipelines),
    ] {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            part();
        }
    }
}
