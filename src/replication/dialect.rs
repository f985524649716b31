//! RedisBloom guesses at options that Bloomgate refuses, and replicates commands as they were typed.
//! This respells such a command so that it means here what RedisBloom took it to mean.

use crate::resp::{Args, Reply};

/// Redis's commands that change a string and that Bloomgate does not have.
const STRING_WRITES: [&str; 8] =
    ["SETBIT", "BITFIELD", "BITOP", "PFADD", "PFMERGE", "PFCOUNT", "DELEX", "INCREX"];

pub fn changes_a_string(name: &[u8]) -> bool {
    STRING_WRITES.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

/// Appends the request to `out`.
pub fn translate(args: Args, out: &mut Reply) {
    let is = |name: &[u8]| args.at(0).eq_ignore_ascii_case(name);
    let respelled = match args.len() {
        4.. if is(b"BF.RESERVE") => Some(reserve(args, 4, &["EXPANSION"], &["NONSCALING"])),
        3.. if is(b"CF.RESERVE") => {
            Some(reserve(args, 3, &["BUCKETSIZE", "MAXITERATIONS", "EXPANSION"], &[]))
        }
        4.. if is(b"BF.INSERT") => insert(args, bloom_option),
        4.. if is(b"CF.INSERT") || is(b"CF.INSERTNX") => insert(args, cuckoo_option),
        _ => None,
    };
    match respelled {
        Some(words) => out.bulks(words),
        None => out.bulks(args.iter()),
    }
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
    let (mut words, mut rest) = (vec![args.at(0), args.at(1)], args.from(2));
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
