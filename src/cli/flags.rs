//! The server's flags, read as `redis-server` reads its own: each is a line of the file.
//!
//! They are taken out before clap sees the rest, since clap cannot end a list of values at the next
//! `--name` and also let those values begin with a hyphen, as in `--bind 127.0.0.1 -::1`.

use std::ffi::OsString;

use crate::config::{ConfigFile, Setting};

pub struct Flag {
    pub name: String,
    pub words: Vec<String>,
}

/// Returns the flags that a file could hold, in order, and all other arguments.
pub fn split(arguments: impl Iterator<Item = OsString>) -> (Vec<Flag>, Vec<OsString>) {
    let mut arguments = arguments.map(OsString::into_string).peekable();
    let mut flags = Vec::new();
    let mut others = Vec::new();
    while let Some(argument) = arguments.next() {
        let Some(mut flag) = argument.as_deref().ok().and_then(begin_flag) else {
            others.push(argument.map_or_else(|bytes| bytes, OsString::from));
            continue;
        };
        if flag.words.is_empty() {
            let takes_one = Setting::named(flag.name.as_bytes()).is_some_and(|own| !own.is_list);
            let is_value = |word: &Result<String, OsString>| {
                word.as_ref().is_ok_and(|word| takes_one || !word.starts_with("--"))
            };
            let values = std::iter::from_fn(|| arguments.next_if(is_value)?.ok());
            flag.words.extend(values.take(if takes_one { 1 } else { usize::MAX }));
        }
        flags.push(flag);
    }
    (flags, others)
}

/// Reads `--name` or `--name=value`.
fn begin_flag(argument: &str) -> Option<Flag> {
    let mut parts = argument.strip_prefix("--")?.splitn(2, '=');
    let name = parts.next().map(str::to_lowercase).filter(|name| ConfigFile::knows(name))?;
    Some(Flag { name, words: parts.map(String::from).collect() })
}
