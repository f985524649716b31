//! What a Redis primary's commands mean.
//!
//! RedisBloom guesses at options that Bloomgate refuses, and replicates commands as they were typed.
//! Such a command is respelled so that it means here what RedisBloom took it to mean.

use crate::commands::{STOCK_TABLE, TABLE};
use crate::keyspace::DATABASES;
use crate::resp::{Args, OwnedArgs, Reply, parse_integer};

/// A database, and a key's name in it.
pub type KeyName = (u8, Vec<u8>);

/// How the names of the commands begin that work on types which Bloomgate does not have at all.
const OTHER_TYPES: [&str; 14] = [
    "L", "BL", "BR", "RPUSH", "RPOP", "Z", "BZ", "GEO", "X", "AR", "V", "SORT", "FUNCTION",
    "SPUBLISH",
];
const OTHER_MODULES: [&str; 4] = ["JSON", "TS", "FT", "_FT"];
/// The first bytes of the payloads of hashes whose fields expire.
const EXPIRING_HASHES: std::ops::RangeInclusive<u8> = 22..=25;

/// What a command that Bloomgate cannot run does to the keys that it could hold.
pub enum Effect<'a> {
    None,
    /// The key gets a value of another type, or none.
    Replaces(&'a [u8]),
    /// The key may be left with a value of one of our types.
    Changes(&'a [u8]),
}

pub fn effect(args: Args<'_>) -> Effect<'_> {
    let name = String::from_utf8_lossy(args.at(0)).to_ascii_uppercase();
    let is_for_other_type = match name.split_once('.') {
        Some((module, _)) => OTHER_MODULES.contains(&module),
        None => OTHER_TYPES.iter().any(|start| name.starts_with(start)),
    };
    if !is_for_other_type {
        return args.get(1).map_or(Effect::None, Effect::Changes);
    }
    let target = match name.as_str() {
        "SORT" | "GEORADIUS" | "GEORADIUSBYMEMBER" => {
            option(args, 2, b"STORE").or(option(args, 2, b"STOREDIST"))
        }
        _ => args.get(1).filter(|_| name.ends_with("STORE")),
    };
    target.map_or(Effect::None, Effect::Replaces)
}

/// The word after the last `name`, among the options that begin at `first`.
fn option<'a>(args: Args<'a>, first: usize, name: &[u8]) -> Option<&'a [u8]> {
    let mut pairs = args.iter().skip(first).zip(args.iter().skip(first + 1));
    pairs.rfind(|(word, _)| word.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// Whether the command gives fields of a hash an expiry, which they cannot have here.
pub fn expires_fields(args: Args) -> bool {
    let is = |name: &[u8]| args.at(0).eq_ignore_ascii_case(name);
    if is(b"HSETEX") {
        let options = args.iter().skip(2).take_while(|word| !word.eq_ignore_ascii_case(b"FIELDS"));
        return options
            .map(<[u8]>::to_ascii_uppercase)
            .any(|word| word.starts_with(b"EX") || word.starts_with(b"PX"));
    }
    if is(b"RESTORE") {
        return args
            .get(3)
            .and_then(<[u8]>::first)
            .is_some_and(|byte| EXPIRING_HASHES.contains(byte));
    }
    // Redis and Valkey replicate every other way of setting one as this.
    is(b"HPEXPIREAT")
}

/// The keys of a command that [`translate`] takes.
pub fn keys(args: Args<'_>) -> Vec<&[u8]> {
    if args.at(0).eq_ignore_ascii_case(b"MSETEX") {
        let pairs = args.get(1).and_then(parse_integer).unwrap_or(0);
        return args.iter().skip(2).step_by(2).take(pairs as usize).collect();
    }
    STOCK_TABLE.find(args).map_or(Vec::new(), |row| row.keys.names(args).collect())
}

/// The key under which the command puts a value that was made elsewhere.
pub fn placed_key(db: u8, args: Args) -> Option<KeyName> {
    let is = |name: &[u8]| args.at(0).eq_ignore_ascii_case(name);
    let database = |number| parse_integer(number)?.try_into().ok().filter(|&db| db < DATABASES);
    let (db, name) = match args.len() {
        3 if is(b"RENAME") || is(b"RENAMENX") => (db, args.at(2)),
        3 if is(b"MOVE") => (database(args.at(2))?, args.at(1)),
        3.. if is(b"COPY") => (option(args, 3, b"DB").map_or(Some(db), database)?, args.at(2)),
        4.. if is(b"RESTORE") || is(b"BF.LOADCHUNK") || is(b"CF.LOADCHUNK") => (db, args.at(1)),
        _ => return None,
    };
    Some((db, name.into()))
}

/// Redis replicates a renamed command under its new name, which we know if we rename it too.
pub fn under_stock_name(args: Args) -> Option<OwnedArgs> {
    let group = TABLE.find_group(args.at(0))?;
    STOCK_TABLE.find_group(args.at(0)).is_none().then(|| {
        let mut restored = OwnedArgs::default();
        restored.push(group.name.as_bytes());
        args.from(1).iter().for_each(|word| restored.push(word));
        restored
    })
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
        _ if STOCK_TABLE.find(args).is_none() => return false,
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
