//! Generates load cheaply enough that one core keeps a server's core busy, and checks the answers.

use std::io::{BufRead, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use crate::contender::Contender;
use crate::support::encode;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Resp2,
    Resp3,
    Tls,
    Unix,
}

/// Requests separated by semicolons, in which these words are filled in afresh for each sending:
///
/// - `@new`: the next item that has never been sent; `@new*100` is a hundred of them.
/// - `@old`: one of the first `old_items` of those, at random. `@last`: the latest `@new`.
/// - `@key`: one of `keys` names, at random. `@next`: those names in turn.
/// - `@bit`: a random offset of nine digits, so within a bitmap of 125 MB.
///
/// A `~` stands for a space inside a word.
#[derive(Clone)]
pub struct Load {
    pub requests: String,
    /// How many times the requests stand in one write.
    pub pipeline: usize,
    /// Each request waits for the reply to the one before.
    pub one_at_a_time: bool,
    pub connections: usize,
    pub transport: Transport,
    pub item_bytes: usize,
    pub old_items: u64,
    pub keys: u64,
}

impl Load {
    pub fn of(requests: impl Into<String>) -> Self {
        Self {
            requests: requests.into(),
            pipeline: 1,
            one_at_a_time: false,
            connections: 16,
            transport: Transport::Resp2,
            item_bytes: 16,
            old_items: 1,
            keys: 1,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    New,
    Old,
    Last,
    Key,
    NextKey,
    Bit,
}

/// One write's bytes, with the places to fill in.
pub struct Batch {
    bytes: Vec<u8>,
    slots: Vec<(Slot, Range<usize>)>,
    pub replies: usize,
    /// Its items or, if it has none, its requests.
    pub units: usize,
    load: Load,
    pub next_item: u64,
    next_key: u64,
    rng: fastrand::Rng,
}

impl Batch {
    pub fn new(load: &Load, next_item: u64) -> Self {
        let (mut bytes, mut slots, mut replies) = (Vec::new(), Vec::new(), 0);
        for request in (0..load.pipeline).flat_map(|_| load.requests.split("; ")) {
            let repeated = |word| match str::split_once(word, '*') {
                Some((word, times)) if word.starts_with('@') => vec![word; times.parse().unwrap()],
                _ => vec![word],
            };
            let words: Vec<&str> = request.split(' ').flat_map(repeated).collect();
            write!(bytes, "*{}\r\n", words.len()).unwrap();
            for word in words {
                let (slot, text) = match word {
                    "@new" => (Some(Slot::New), "i".repeat(load.item_bytes)),
                    "@old" => (Some(Slot::Old), "i".repeat(load.item_bytes)),
                    "@last" => (Some(Slot::Last), "i".repeat(load.item_bytes)),
                    "@key" => (Some(Slot::Key), "key:00000000".into()),
                    "@next" => (Some(Slot::NextKey), "key:00000000".into()),
                    "@bit" => (Some(Slot::Bit), "100000000".into()),
                    _ => (None, word.replace('~', " ")),
                };
                write!(bytes, "${}\r\n{text}\r\n", text.len()).unwrap();
                slots.extend(
                    slot.map(|slot| (slot, bytes.len() - 2 - text.len().min(8)..bytes.len() - 2)),
                );
            }
            replies += 1;
        }
        let items = slots
            .iter()
            .filter(|(slot, _)| matches!(slot, Slot::New | Slot::Old | Slot::Last | Slot::Bit))
            .count();
        let units = if items == 0 { replies } else { items };
        Self {
            bytes,
            slots,
            replies,
            units,
            load: load.clone(),
            next_item,
            next_key: 0,
            rng: fastrand::Rng::with_seed(next_item),
        }
    }

    pub fn refilled(&mut self) -> &[u8] {
        for (slot, place) in &self.slots {
            let number = match slot {
                Slot::New => {
                    self.next_item += 1;
                    self.next_item - 1
                }
                Slot::Last => self.next_item - 1,
                Slot::Old => self.rng.u64(..self.load.old_items),
                Slot::Bit => {
                    // So that the next turn's generator has another seed.
                    self.next_item += 1;
                    self.bytes[place.start - 1] = self.rng.u8(b'1'..=b'9');
                    decimal_digits(self.rng.u64(..))
                }
                Slot::Key => self.rng.u64(..self.load.keys),
                Slot::NextKey => {
                    self.next_key += 1;
                    (self.next_key - 1) % self.load.keys
                }
            };
            match <&mut [u8; 8]>::try_from(&mut self.bytes[place.clone()]) {
                Ok(place) => *place = number.to_le_bytes(),
                Err(_) => {
                    self.bytes[place.clone()].copy_from_slice(&number.to_le_bytes()[..place.len()])
                }
            }
        }
        &self.bytes
    }
}

/// Eight digits in ASCII, from eight random bytes.
fn decimal_digits(random: u64) -> u64 {
    u64::from_le_bytes(random.to_le_bytes().map(|byte| b'0' + byte % 10))
}

trait Duplex: Read + Write + Send {}

impl<T: Read + Write + Send> Duplex for T {}

pub struct Wire(std::io::BufReader<Box<dyn Duplex>>);

/// The answers that are 0, false or null, and all others.
#[derive(Default)]
pub struct Answers {
    pub negative: u64,
    pub positive: u64,
}

impl Wire {
    pub fn open(server: &Contender, transport: Transport) -> Self {
        let tcp = |port| {
            TcpStream::connect(("127.0.0.1", port))
                .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
                .unwrap()
        };
        let mut wire = Self::over(match transport {
            Transport::Resp2 | Transport::Resp3 => Box::new(tcp(server.port)) as Box<dyn Duplex>,
            Transport::Unix => Box::new(UnixStream::connect(server.socket_path()).unwrap()),
            Transport::Tls => {
                let config = bloomgate::internals::config::tls::client_config(
                    Some(server.certificates.authority.as_ref()),
                    None,
                )
                .unwrap();
                let session =
                    rustls::ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
                Box::new(rustls::StreamOwned::new(session, tcp(server.tls_port)))
            }
        });
        if transport == Transport::Resp3 {
            let mut hello = Vec::new();
            encode(&mut hello, &["HELLO", "3"]);
            wire.send(&hello);
            wire.receive(1, &mut Answers::default());
        }
        wire
    }

    fn over(stream: Box<dyn Duplex>) -> Self {
        Self(std::io::BufReader::with_capacity(16 << 10, stream))
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    pub fn receive(&mut self, mut missing: usize, answers: &mut Answers) {
        let mut line = Vec::new();
        while missing > 0 {
            let buffered = self.0.fill_buf().unwrap().as_chunks::<4>().0.iter().take(missing);
            let (mut short, mut positive) = (0, 0);
            for answer in
                buffered.take_while(|answer| matches!(answer, [b':' | b'#', _, b'\r', b'\n']))
            {
                short += 1;
                positive += u64::from(answer[1] != b'0' && answer[1] != b'f');
            }
            if short > 0 {
                self.0.consume(short * 4);
                (answers.positive, answers.negative) =
                    (answers.positive + positive, answers.negative + short as u64 - positive);
                missing -= short;
                continue;
            }
            line.clear();
            self.0.read_until(b'\n', &mut line).unwrap();
            missing -= 1;
            let number =
                || str::from_utf8(&line[1..]).unwrap().trim_end().parse::<usize>().unwrap();
            match &line[..] {
                [] | [b'-', ..] => panic!("the server said {:?}", String::from_utf8_lossy(&line)),
                b":0\r\n" | b"#f\r\n" | b"_\r\n" | b"$-1\r\n" => answers.negative += 1,
                [b'*' | b'~', ..] => missing += number(),
                [b'%', ..] => missing += 2 * number(),
                [b'$', ..] => {
                    std::io::copy(
                        &mut (&mut self.0).take(number() as u64 + 2),
                        &mut std::io::sink(),
                    )
                    .unwrap();
                    answers.positive += 1;
                }
                _ => answers.positive += 1,
            }
        }
    }
}

pub struct Outcome {
    pub units: u64,
    pub answers: Answers,
    pub wall: Duration,
    pub cpu: Duration,
}

/// Keeps one batch in flight on each connection, until `units` are done or `time` is up.
/// `next_item` goes on from one call to the next, so that no item repeats.
pub fn drive(
    server: &Contender,
    load: &Load,
    next_item: &mut u64,
    units: u64,
    time: Duration,
) -> Outcome {
    let parts: Vec<&str> =
        if load.one_at_a_time { load.requests.split("; ").collect() } else { vec![&load.requests] };
    let mut batches: Vec<_> = parts
        .into_iter()
        .map(|part| Batch::new(&Load { requests: part.into(), ..load.clone() }, *next_item))
        .collect();
    let mut wires: Vec<_> =
        (0..load.connections).map(|_| (Wire::open(server, load.transport), 0)).collect();
    let (mut sent, mut answers, started, cpu_before) =
        (0, Answers::default(), Instant::now(), server.cpu_time());
    for part in (0..batches.len()).cycle() {
        let (batch, has_time) = (&mut batches[part], part > 0 || started.elapsed() < time);
        for (wire, awaited) in &mut wires {
            wire.receive(std::mem::take(awaited), &mut answers);
            if has_time && sent < units {
                wire.send(batch.refilled());
                (*awaited, sent) = (batch.replies, sent + batch.units as u64);
            }
        }
        if wires.iter().all(|(_, awaited)| *awaited == 0) {
            break;
        }
    }
    *next_item = batches[0].next_item;
    Outcome { units: sent, answers, wall: started.elapsed(), cpu: server.cpu_time() - cpu_before }
}

/// Sends the first `units` items or keys.
pub fn fill(server: &Contender, load: &Load, units: u64) -> Outcome {
    drive(server, load, &mut 0, units, Duration::MAX)
}
