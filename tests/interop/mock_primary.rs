//! A primary that behaves as Redis 6 with RedisBloom 2 does: `CONFIG GET` takes one pattern and shows
//! no filter defaults. As Valkey 9 may, it drops a replica that gives no version. A Bloomgate in
//! RedisBloom's layout holds its data.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::support::{Connection, Reply, Server, encode, free_port, wait_until};

#[derive(Default)]
struct Stream {
    replica: Option<TcpStream>,
    offset: usize,
    full_syncs: usize,
}

pub struct MockPrimary {
    pub data: Server,
    port: u16,
    stream: Arc<Mutex<Stream>>,
}

impl MockPrimary {
    /// `refused` are the commands that it does not allow.
    pub fn start(defaults: &[&str], refused: &'static [&str]) -> Self {
        let data = Server::start(&[defaults, &["--filter-layout", "redis"]].concat());
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let stream = Arc::<Mutex<Stream>>::default();
        let answerer = Answerer {
            data_port: data.port,
            snapshot: data.dir().join("bloomgate.rdb"),
            stream: Arc::clone(&stream),
            refused,
        };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let answerer = answerer.clone();
                std::thread::spawn(move || answerer.serve(socket));
            }
        });
        Self { data, port, stream }
    }

    pub fn follower(&self) -> Server {
        Server::start(&["--replicaof", "127.0.0.1", &self.port.to_string()])
    }

    pub fn run(&self, command: &str) {
        self.run_as(&[command], &[command]);
    }

    /// Runs some commands, and replicates others.
    pub fn run_as(&self, commands: &[&str], replicated: &[&str]) {
        let mut stream = self.stream.lock().unwrap();
        crate::redis_server::run_all(&mut self.data.connect(), commands);
        stream.offset += send(&mut stream.replica, replicated);
    }

    /// Runs commands at once, but replicates the later ones only when the returned function is called.
    pub fn run_lagging(&self, first: &str, later: [&'static str; 2]) -> impl FnOnce() {
        let mut stream = self.stream.lock().unwrap();
        crate::redis_server::run_all(&mut self.data.connect(), &[first, later[0], later[1]]);
        stream.offset += send(&mut stream.replica, &[first]) + send(&mut None, &later);
        move || _ = send(&mut self.stream.lock().unwrap().replica, &later)
    }

    pub fn full_syncs(&self) -> usize {
        self.stream.lock().unwrap().full_syncs
    }

    pub fn wait_for(&self, follower: &mut Connection) {
        let offset = self.stream.lock().unwrap().offset.to_string();
        wait_until("the follower has caught up", || {
            let info = follower.info();
            info["master_link_status"] == "up" && info["slave_repl_offset"] == offset
        });
    }
}

/// Returns how many bytes the commands take.
fn send(replica: &mut Option<TcpStream>, commands: &[&str]) -> usize {
    let mut bytes = Vec::new();
    commands.iter().for_each(|command| encode(&mut bytes, &Vec::from_iter(command.split(' '))));
    let _ = replica.as_mut().map(|replica| replica.write_all(&bytes));
    bytes.len()
}

#[derive(Clone)]
struct Answerer {
    data_port: u16,
    snapshot: PathBuf,
    stream: Arc<Mutex<Stream>>,
    refused: &'static [&'static str],
}

impl Answerer {
    fn serve(&self, mut socket: TcpStream) -> io::Result<()> {
        let mut input = BufReader::new(socket.try_clone()?);
        let mut data = Connection::try_to(self.data_port)?;
        let mut has_version = false;
        loop {
            let words: Vec<_> = Reply::read(&mut input)?.items().iter().map(Reply::text).collect();
            let mut stream = self.stream.lock().unwrap();
            let answer = match Vec::from_iter(words.iter().map(String::as_str))[..] {
                [name, ..] if self.refused.contains(&name) => "-NOPERM not for you\r\n".into(),
                ["REPLCONF", "ACK", _] => Vec::new(),
                ["REPLCONF", "bloomgate", ..] => "-ERR Unrecognized REPLCONF option\r\n".into(),
                ["REPLCONF", option, ..] => {
                    has_version |= option == "version";
                    "+OK\r\n".into()
                }
                ["CONFIG", "GET", _] => "*0\r\n".into(),
                ["CONFIG", ..] => "-ERR Unknown subcommand or wrong number of arguments\r\n".into(),
                ["INFO", _] => {
                    spell(&Reply::Bulk(format!("master_repl_offset:{}\r\n", stream.offset).into()))
                }
                ["PSYNC", ..] if !has_version => return Ok(()),
                ["PSYNC", ..] => {
                    data.run("SAVE").assert_ok();
                    let snapshot = std::fs::read(&self.snapshot)?;
                    stream.replica = Some(socket.try_clone()?);
                    stream.full_syncs += 1;
                    let head =
                        format!("+FULLRESYNC id {}\r\n${}\r\n", stream.offset, snapshot.len());
                    [head.into_bytes(), snapshot].concat()
                }
                _ => spell(&data.try_call(&words)?),
            };
            socket.write_all(&answer)?;
        }
    }
}

fn spell(reply: &Reply) -> Vec<u8> {
    match reply {
        Reply::Int(number) => format!(":{number}\r\n").into(),
        Reply::Bulk(bytes) => [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat(),
        Reply::Group(_, items) => {
            let head = format!("*{}\r\n", items.len());
            head.bytes().chain(items.iter().flat_map(spell)).collect()
        }
        line => format!("{line:?}\r\n").into(),
    }
}
