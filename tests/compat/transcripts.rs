//! Replays `transcripts/`, each case in RESP2 and in RESP3. `README.md` gives the notation.

use std::collections::HashMap;
use std::time::Duration;

use bloomgate::internals::resp::split_words;

use crate::support::{Connection, Reply, Server, repository_path};

/// A reply, or a marker for what may differ between servers.
#[derive(Debug)]
pub enum Pattern {
    Exact(Reply),
    Shape(String),
    ErrorPrefix(String),
    Group(char, Vec<Pattern>),
    Unordered(Vec<Pattern>),
    Gap,
}

/// Takes a quoted string off the front.
fn take_quoted(text: &mut &str) -> Vec<u8> {
    let (mut end, bytes) = (1, text.as_bytes());
    while bytes[end] != b'"' {
        end += if bytes[end] == b'\\' { 2 } else { 1 };
    }
    *text = &text[end + 1..];
    split_words(&bytes[..=end]).unwrap().remove(0)
}

fn take_prefix(text: &mut &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

impl Pattern {
    pub fn parse(text: &mut &str) -> Self {
        for (opener, marker) in
            [("[", '*'), ("{", '%'), ("set[", '~'), ("push[", '>'), ("unordered[", 'u')]
        {
            if take_prefix(text, opener) {
                let mut items = Vec::new();
                while !take_prefix(text, "]") && !take_prefix(text, "}") {
                    items.push(Self::parse(text));
                    *text = text.trim_start_matches([',', ':', ' ']);
                }
                return if marker == 'u' {
                    Self::Unordered(items)
                } else {
                    Self::Group(marker, items)
                };
            }
        }
        let sigil = text
            .chars()
            .next()
            .filter(|sigil| "+-=".contains(*sigil) && text[1..].starts_with('"'));
        if sigil.is_some() || text.starts_with('"') {
            *text = &text[usize::from(sigil.is_some())..];
            let bytes = take_quoted(text);
            let string = String::from_utf8_lossy(&bytes).into_owned();
            return match sigil {
                Some('-') if take_prefix(text, "*") => Self::ErrorPrefix(string),
                Some('-') => Self::Exact(Reply::Error(string)),
                Some('+') => Self::Exact(Reply::Status(string)),
                Some(marker) => Self::Exact(Reply::Other(marker, string)),
                None => Self::Exact(Reply::Bulk(bytes)),
            };
        }
        let end = if text.starts_with('<') {
            text.find('>').map(|at| at + 1)
        } else {
            text.find([',', ':', ']', '}'])
        };
        let word;
        (word, *text) = text.split_at(end.unwrap_or(text.len()));
        Self::Exact(match word {
            "..." => return Self::Gap,
            _ if word.starts_with('<') => return Self::Shape(word.trim_matches(['<', '>']).into()),
            "nil" => Reply::Nil,
            "nil-array" => Reply::NilArray,
            "null" => Reply::Null,
            "true" | "false" => Reply::Bool(word == "true"),
            _ if word.starts_with('+') => Reply::Status(word[1..].into()),
            _ if word.starts_with("double(") => {
                Reply::Other(',', word["double(".len()..word.len() - 1].into())
            }
            _ => Reply::Int(word.parse().unwrap_or_else(|_| panic!("not a reply: {word}"))),
        })
    }

    pub fn matches(&self, reply: &Reply) -> bool {
        let all_match = |patterns: &[Self], replies: &[Reply]| {
            patterns.len() == replies.len()
                && patterns.iter().zip(replies).all(|(pattern, reply)| pattern.matches(reply))
        };
        match (self, reply) {
            (Self::Exact(exact), _) => exact == reply,
            (Self::ErrorPrefix(prefix), Reply::Error(text)) => text.starts_with(prefix),
            (Self::Shape(shape), _) => {
                match (shape.split_once(' ').unwrap_or((shape, "..")), reply) {
                    (("int", range), Reply::Int(number)) => {
                        let (low, high) = range.split_once("..").unwrap();
                        (low.parse().unwrap_or(i64::MIN)..=high.parse().unwrap_or(i64::MAX))
                            .contains(number)
                    }
                    (("any", _), _)
                    | (("bulk", _), Reply::Bulk(_))
                    | (("array", _), Reply::Group('*', _))
                    | (("double", _), Reply::Other(',', _)) => true,
                    _ => false,
                }
            }
            (Self::Unordered(patterns), Reply::Group('*', items)) => {
                patterns.len() == items.len()
                    && patterns.iter().all(|pattern| items.iter().any(|item| pattern.matches(item)))
            }
            (Self::Group(wanted, patterns), Reply::Group(marker, items)) if wanted == marker => {
                match patterns.iter().position(|pattern| matches!(pattern, Self::Gap)) {
                    Some(gap) if items.len() + 1 >= patterns.len() => {
                        let after = &patterns[gap + 1..];
                        all_match(&patterns[..gap], &items[..gap])
                            && all_match(after, &items[items.len() - after.len()..])
                    }
                    _ => all_match(patterns, items),
                }
            }
            _ => false,
        }
    }
}

pub fn split_command(mut text: &str) -> Vec<Vec<u8>> {
    let mut args = Vec::new();
    while !text.is_empty() {
        if text.starts_with('"') {
            args.push(take_quoted(&mut text));
        } else if take_prefix(&mut text, "'") {
            let literal;
            (literal, text) = text.split_once('\'').unwrap();
            args.push(literal.into());
        } else {
            let word;
            (word, text) = text.split_once(' ').unwrap_or((text, ""));
            match word.strip_suffix('}').and_then(|word| word.rsplit_once('{')) {
                Some((stem, times)) if times.starts_with('*') => {
                    args.extend(vec![Vec::from(stem); times[1..].parse().unwrap()])
                }
                Some((stem, range)) => {
                    let (first, last) = range.split_once("..").unwrap();
                    args.extend(
                        (first.parse::<u32>().unwrap()..=last.parse().unwrap())
                            .map(|number| format!("{stem}{number}").into()),
                    );
                }
                None => args.push(word.into()),
            }
        }
        text = text.trim_start();
    }
    args
}

fn replay_case(server: &Server, case: &str, resp3: bool) -> Vec<String> {
    let (mut lines, mut connections, mut problems) =
        (case.lines().peekable(), HashMap::<_, Connection>::new(), Vec::new());
    let title = lines.next().unwrap();
    server.connect().run("FLUSHALL").assert_ok();
    while let Some(line) = lines.next() {
        match line.split_once(' ').unwrap_or(("#", line)) {
            ("#", _) => {}
            ("sleep", millis) => std::thread::sleep(Duration::from_millis(millis.parse().unwrap())),
            (who @ (">" | "other>"), command) => {
                let connection = connections.entry(who).or_insert_with(|| {
                    let mut connection = server.connect();
                    assert!(!resp3 || !connection.run("HELLO 3").is_error());
                    connection
                });
                let reply = connection.call(&split_command(command));
                let in_resp2 = lines.next().unwrap().strip_prefix("< ").unwrap();
                let in_resp3 = lines.next_if(|line| line.starts_with("3< ")).map(|line| &line[3..]);
                let expected = in_resp3.filter(|_| resp3).unwrap_or(in_resp2);
                if !Pattern::parse(&mut { expected }).matches(&reply) {
                    problems.push(format!(
                        "{title} (RESP{}): {command:.200}\n  want {expected:.300}\n  got  {:.300}",
                        2 + u8::from(resp3),
                        format!("{reply:?}")
                    ));
                }
            }
            _ => panic!("not a line of a transcript: {line}"),
        }
    }
    problems
}

fn replay(family: &str, layout: &str) {
    let server = Server::start(&["--filter-seed", "1", "--filter-layout", layout]);
    let text =
        std::fs::read_to_string(repository_path(&format!("tests/compat/transcripts/{family}.txt")))
            .unwrap();
    let cases: Vec<_> = text.split("\n== ").skip(1).collect();
    assert!(cases.len() >= 6, "{family} has lost its cases");
    let problems: Vec<_> = cases
        .iter()
        .flat_map(|case| [false, true].map(|resp3| replay_case(&server, case, resp3)))
        .flatten()
        .collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

macro_rules! transcripts {
    ($($test:ident: $family:literal in $layout:literal,)*) => {$(
        #[test]
        fn $test() {
            replay($family, $layout);
        }
    )*};
}

transcripts! {
    bloom: "bloom" in "native",
    bloom_in_the_redis_layout: "bloom" in "redis",
    cuckoo: "cuckoo" in "native",
    cuckoo_in_the_redis_layout: "cuckoo" in "redis",
    scripting: "scripting" in "native",
    sketches: "sketches" in "native",
    scripting_in_the_redis_layout: "scripting" in "redis",
    acl: "acl" in "native",
    connection: "connection" in "native",
    hashes: "hashes" in "native",
    sets: "sets" in "native",
    keys: "keys" in "native",
    strings: "strings" in "native",
    bitmaps: "bitmaps" in "native",
    conditions: "conditions" in "native",
    transactions: "transactions" in "native",
}

#[test]
fn a_pattern_tells_replies_apart() {
    let array =
        |numbers: &[i64]| Reply::Group('*', numbers.iter().copied().map(Reply::Int).collect());
    for (pattern, right, wrong) in [
        ("[1, ..., 2]", array(&[1, 5, 2]), array(&[1, 5, 3])),
        ("[<int 1..3>]", array(&[3]), array(&[4])),
        ("unordered[1, 2]", array(&[2, 1]), array(&[2, 2])),
        ("-\"ERR a\"*", Reply::Error("ERR ab".into()), Reply::Error("ERR b".into())),
        ("1", Reply::Int(1), Reply::Bool(true)),
    ] {
        let parsed = Pattern::parse(&mut { pattern });
        assert!(parsed.matches(&right) && !parsed.matches(&wrong), "{pattern}");
    }
}
