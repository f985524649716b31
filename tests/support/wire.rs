//! A blocking client that shows replies exactly as they were sent, in RESP2 or RESP3.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::PATIENCE;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    Int(i64),
    Bulk(Vec<u8>),
    Status(String),
    Error(String),
    Bool(bool),
    /// RESP2's null string, RESP2's null array, and RESP3's null.
    Nil,
    NilArray,
    Null,
    /// A double, big number or verbatim string, with its marker.
    Other(char, String),
    /// An array, set, push or map, with its marker. A map's names and values alternate.
    Group(char, Vec<Reply>),
}

/// Close to the notation of the transcripts, so that tests can compare with a short string.
impl std::fmt::Debug for Reply {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Int(number) => write!(out, "{number}"),
            Self::Bulk(bytes) => write!(out, "\"{}\"", bytes.escape_ascii()),
            Self::Status(text) => write!(out, "+{text}"),
            Self::Error(text) => write!(out, "-{text}"),
            Self::Bool(value) => write!(out, "{value}"),
            Self::Nil => write!(out, "nil"),
            Self::NilArray => write!(out, "nil-array"),
            Self::Null => write!(out, "null"),
            Self::Other(marker, text) => write!(out, "{marker}{text}"),
            Self::Group('*', items) => write!(out, "{items:?}"),
            Self::Group(marker, items) => write!(out, "{marker}{items:?}"),
        }
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, shown: &&str) -> bool {
        format!("{self:?}") == *shown
    }
}

impl Reply {
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        let [marker, rest @ .., b'\r', b'\n'] = &line[..] else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let (marker, text) = (char::from(*marker), String::from_utf8_lossy(rest).into_owned());
        let number = || text.parse::<i64>().map_err(io::Error::other);
        Ok(match marker {
            '+' => Self::Status(text),
            '-' => Self::Error(text),
            ':' => Self::Int(number()?),
            '#' => Self::Bool(text == "t"),
            '_' => Self::Null,
            ',' | '(' => Self::Other(marker, text),
            '$' if text == "-1" => Self::Nil,
            '*' if text == "-1" => Self::NilArray,
            '$' | '=' => {
                let mut bytes = vec![0; number()? as usize + 2];
                input.read_exact(&mut bytes)?;
                assert_eq!(bytes.split_off(bytes.len() - 2), b"\r\n");
                if marker == '$' {
                    Self::Bulk(bytes)
                } else {
                    Self::Other(marker, String::from_utf8_lossy(&bytes).into())
                }
            }
            '*' | '~' | '>' | '%' => {
                let len = number()? * if marker == '%' { 2 } else { 1 };
                Self::Group(marker, (0..len).map(|_| Self::read(input)).collect::<io::Result<_>>()?)
            }
            _ => panic!("not a reply: {}", line.escape_ascii()),
        })
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            Self::Bool(value) => (*value).into(),
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bulk(bytes) => bytes,
            Self::Status(text) | Self::Other(_, text) => text.as_bytes(),
            other => panic!("expected a string, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into()
    }

    #[track_caller]
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Group(_, items) => items,
            other => panic!("expected an array, got {other:?}"),
        }
    }

    /// The value under `name` in a map, or in an array of names and values.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Self {
        let pair = self.items().chunks(2).find(|pair| pair[0].bytes() == name.as_bytes());
        &pair.unwrap_or_else(|| panic!("{self:?} has no {name}"))[1]
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    #[track_caller]
    pub fn assert_ok(&self) {
        assert_eq!(*self, "+OK");
    }

    #[track_caller]
    pub fn assert_error(&self, containing: &str) {
        assert!(
            matches!(self, Self::Error(text) if text.contains(containing)),
            "expected an error with {containing:?}, got {self:?}"
        );
    }
}

/// Appends a request to `out`.
pub fn encode(out: &mut Vec<u8>, args: &[impl AsRef<[u8]>]) {
    write!(out, "*{}\r\n", args.len()).unwrap();
    for arg in args {
        write!(out, "${}\r\n", arg.as_ref().len()).unwrap();
        out.extend_from_slice(arg.as_ref());
        out.extend_from_slice(b"\r\n");
    }
}

pub struct Connection {
    pub stream: BufReader<TcpStream>,
}

impl Connection {
    #[track_caller]
    pub fn to(port: u16) -> Self {
        Self::try_to(port).unwrap()
    }

    pub fn try_to(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { stream: BufReader::new(stream) })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes)
    }

    pub fn send(&mut self, args: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let mut request = Vec::new();
        encode(&mut request, args);
        self.write(&request)
    }

    pub fn receive(&mut self) -> io::Result<Reply> {
        Reply::read(&mut self.stream)
    }

    pub fn try_call(&mut self, args: &[impl AsRef<[u8]>]) -> io::Result<Reply> {
        self.send(args)?;
        self.receive()
    }

    #[track_caller]
    pub fn call(&mut self, args: &[impl AsRef<[u8]>]) -> Reply {
        self.try_call(args).unwrap()
    }

    /// A command whose arguments are separated by spaces.
    #[track_caller]
    pub fn run(&mut self, command: &str) -> Reply {
        self.call(&command.split(' ').collect::<Vec<_>>())
    }

    /// `command`, and then `items` as further arguments.
    pub fn try_run_with(&mut self, command: &str, items: &[impl AsRef<[u8]>]) -> io::Result<Reply> {
        self.try_call(
            &command
                .split(' ')
                .map(str::as_bytes)
                .chain(items.iter().map(AsRef::as_ref))
                .collect::<Vec<_>>(),
        )
    }

    #[track_caller]
    pub fn run_with(&mut self, command: &str, items: &[impl AsRef<[u8]>]) -> Reply {
        self.try_run_with(command, items).unwrap()
    }

    /// How many of the items a command such as `BF.MEXISTS key` answers 1 for.
    #[track_caller]
    pub fn count(&mut self, command: &str, items: &[impl AsRef<[u8]>]) -> usize {
        items
            .chunks(10_000)
            .map(|batch| {
                self.run_with(command, batch)
                    .items()
                    .iter()
                    .filter(|answer| answer.int() == 1)
                    .count()
            })
            .sum()
    }

    /// Pipelines a command such as `BF.GUARD key` once for each item.
    #[track_caller]
    pub fn for_each(&mut self, command: &str, items: &[impl AsRef<[u8]>]) -> Vec<Reply> {
        let mut requests = Vec::new();
        for item in items {
            encode(
                &mut requests,
                &command.split(' ').map(str::as_bytes).chain([item.as_ref()]).collect::<Vec<_>>(),
            );
        }
        self.write(&requests).unwrap();
        items.iter().map(|_| self.receive().unwrap()).collect()
    }

    #[track_caller]
    pub fn info(&mut self) -> BTreeMap<String, String> {
        let text = self.run("INFO everything").text();
        text.lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    #[track_caller]
    pub fn info_number(&mut self, field: &str) -> u64 {
        self.info().get(field).unwrap_or_else(|| panic!("INFO has no {field}")).parse().unwrap()
    }

    /// The iterators and chunks of a whole dump; `family` is `BF` or `CF`.
    #[track_caller]
    pub fn scandump(&mut self, family: &str, key: &str) -> Vec<(i64, Vec<u8>)> {
        let mut chunks: Vec<(i64, Vec<u8>)> = Vec::new();
        loop {
            let reply = self.run(&format!(
                "{family}.SCANDUMP {key} {}",
                chunks.last().map_or(0, |(iterator, _)| *iterator)
            ));
            match reply.items()[0].int() {
                0 => return chunks,
                iterator => chunks.push((iterator, reply.items()[1].bytes().to_vec())),
            }
        }
    }

    #[track_caller]
    pub fn loadchunk(
        &mut self,
        family: &str,
        key: &str,
        (iterator, bytes): &(i64, Vec<u8>),
    ) -> Reply {
        self.run_with(&format!("{family}.LOADCHUNK {key} {iterator}"), &[bytes])
    }

    /// Reads to the end, and returns what came before the server closed the connection.
    pub fn read_until_closed(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.stream.read_to_end(&mut bytes) {
            assert_eq!(
                error.kind(),
                io::ErrorKind::ConnectionReset,
                "the server did not close the connection"
            );
        }
        String::from_utf8_lossy(&bytes).into()
    }
}
