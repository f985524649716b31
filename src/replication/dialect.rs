//! RedisBloom guesses at options that Bloomgate refuses, and replicates commands as they were typed.
//! This respells such a command so that it means here what RedisBloom took it to mean.

use crate::commands::TABLE;
use crate::resp::{Args, Reply, parse_integer};

/// The key whose string or filter a command that Bloomgate does not have may change or replace.
pub fn overwritten_key(args: Args<'_>) -> Option<&[u8]> {
    match &args.at(0).to_ascii_uppercase()[..] {
        b"PFADD" | b"PFMERGE" | b"PFCOUNT" | b"DELEX" | b"INCREX" => args.get(1),
        name if name.ends_with(b"STORE") => args.get(1),
        b"SORT" | b"GEORADIUS" | b"GEORADIUSBYMEMBER" => args.get(
            1 + args.iter().rposition(|word| word.to_ascii_uppercase().starts_with(b"STORE"))?,
        ),
        _ => None,
    }
}

/// Appends the request to `out`, or returns false if Bloomgate has no such command.
pub fn translate(args: Args, out: &mut Reply) -> bool {
    let is = |name: &[u8]| args.at(0).eq_ignore_ascii_case(name);
    let respelled = match args.len() {
        4.. if is(b"BF.RESERVE") => Some(reserve(args, 4, &["EXPANSION"], &["NONSCALING"])),
        3.. if is(b"CF.RESERVE") => {
            Some(reserve(args, 3, &["BUCKETSIZE", "MAXITERATIONS", "EXPANSION"], &[]))
        }
        4.. if is(b"BF.INSERT") => insert(args, bloom_option),
        4.. if is(b"CF.INSERT") || is(b"CF.INSERTNX") => insert(args, cuckoo_option),
        4.. if is(b"SET") => Some(set(args.range(1..3), args.from(3))),
        4.. if is(b"MSETEX") => {
            let pairs = parse_integer(args.at(1))
                .map_or(0, |pairs| pairs.clamp(0, args.len() as i64 / 2 - 1) as usize);
            (1..=pairs).for_each(|pair| {
                out.bulks(set(args.range(2 * pair..2 * pair + 2), args.from(2 + 2 * pairs)))
            });
            return true;
        }
        _ if TABLE.find(args).is_none() => return false,
        _ => None,
    };
    match respelled {
        Some(words) => out.bulks(words),
        None => out.bulks(args.iter()),
    }
    true
}

/// A command that was replicated has met its conditions, so only its expiry still matters.
fn set<'a>(pair: Args<'a>, mut options: Args<'a>) -> Vec<&'a [u8]> {
    let mut words = vec![&b"SET"[..], pair.at(0), pair.at(1)];
    while let Some(option) = options.take() {
        match &option.to_ascii_uppercase()[..] {
            b"NX" | b"XX" | b"GET" => {}
            b"IFEQ" | b"IFNE" | b"IFDEQ" | b"IFDNE" => options = options.from(1),
            _ => words.push(option),
        }
    }
    words
}

/// An option counts where it first stands, even as the key, and all other words are ignored.
fn reserve<'a>(
    args: Args<'a>,
    fixed: usize,
    with_values: &[&'a str],
    alone: &[&'a str],
) -> Vec<&'a [u8]> {
    let position =
        |name: &str| args.iter().position(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let mut words: Vec<_> = args.iter().take(fixed).collect();
    words.extend(
        with_values
            .iter()
            .filter_map(|name| Some([name.as_bytes(), args.get(position(name)? + 1)?]))
            .flatten(),
    );
    words.extend(alone.iter().filter(|name| position(name).is_some()).map(|name| name.as_bytes()));
    words
}

/// An option is told by its first letters. `None` if RedisBloom would have refused the command.
fn insert<'a>(args: Args<'a>, option: fn(&[u8]) -> Option<&'static [u8]>) -> Option<Vec<&'a [u8]>> {
    let mut words = vec![args.at(0), args.at(1)];
    let mut rest = args.from(2);
    loop {
        let name = option(&rest.take()?.to_ascii_lowercase())?;
        words.push(name);
        match name {
            b"ITEMS" => return Some(words.into_iter().chain(rest.iter()).collect()),
            b"NOCREATE" | b"NONSCALING" => {}
            _ => words.push(rest.take()?),
        }
    }
}

fn bloom_option(word: &[u8]) -> Option<&'static [u8]> {
    Some(match word {
        [b'i', ..] => b"ITEMS",
        [b'c', ..] => b"CAPACITY",
        [b'e', b'r', ..] => b"ERROR",
        [b'e', ..] => b"EXPANSION",
        [b'n', _, b'c', ..] => b"NOCREATE",
        [b'n', ..] => b"NONSCALING",
        _ => return None,
    })
}

fn cuckoo_option(word: &[u8]) -> Option<&'static [u8]> {
    Some(match word {
        [b'i', ..] => b"ITEMS",
        [b'c', ..] => b"CAPACITY",
        [b'n', ..] => b"NOCREATE",
        _ => return None,
    })
}
