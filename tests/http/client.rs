//! A server with an HTTP port, and just enough of HTTP to ask it anything, well formed or not.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::support::{PATIENCE, Server, free_port, wait_until};

pub struct Site {
    pub server: Server,
    pub port: u16,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    head: String,
    pub body: String,
}

/// Each series, as it is written, with its value.
pub type Metrics = BTreeMap<String, f64>;

impl Site {
    /// Not started yet.
    pub fn new(args: &[&str]) -> Self {
        let port = free_port();
        Self { server: Server::new(&[args, &["--http-port", &port.to_string()]].concat()), port }
    }

    pub fn start(args: &[&str]) -> Self {
        let mut site = Self::new(args);
        site.server.run();
        site
    }

    pub fn connect(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    }

    /// `line` is a method and a path.
    pub fn try_ask(&self, line: &str, headers: &[&str]) -> io::Result<Answer> {
        ask_on(self.connect()?, line, headers)
    }

    #[track_caller]
    pub fn ask(&self, line: &str, headers: &[&str]) -> Answer {
        self.try_ask(line, headers).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let answer = self.ask(&format!("GET {path}"), &[]);
        assert_eq!(answer.status, 200, "{path}: {answer:?}");
        answer.body
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> serde_json::Value {
        serde_json::from_str(&self.get(path)).unwrap()
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let mut metrics = Metrics::new();
        for line in self.get("/metrics").lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let earlier = metrics.insert(series.into(), value.parse().unwrap());
            assert_eq!(earlier, None, "{series} appears twice");
        }
        metrics
    }

    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, value: f64) {
        wait_until(&format!("{series} is {value}"), || self.metrics().get(series) == Some(&value));
    }
}

pub fn ask_on(stream: TcpStream, line: &str, headers: &[&str]) -> io::Result<Answer> {
    let has_host = headers.iter().any(|header| header.starts_with("Host:"));
    let host = if has_host { "" } else { "Host: 127.0.0.1\r\n" };
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    send(stream, format!("{line} HTTP/1.1\r\n{host}{headers}Connection: close\r\n\r\n").as_bytes())
}

pub fn send(mut stream: TcpStream, request: &[u8]) -> io::Result<Answer> {
    stream.write_all(request)?;
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    let (head, body) = text.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let status = head.split(' ').nth(1).unwrap().parse().unwrap();
    Ok(Answer { status, head: head.into(), body: body.into() })
}

impl Answer {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {}", self.head))
    }
}
