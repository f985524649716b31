//! What a command needs of the keys or channels that it names.

use super::Categories;
use crate::resp::Args;

bitflags::bitflags! {
    /// What is done to a key. If it is empty, any pattern that matches the key will do.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Need: u8 {
        const READ = 1;
        const WRITE = 1 << 1;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Keys {
        first: Need,
        others: Need,
    },
    /// Its one key needs `usual`, or both rights if the request has one of `options`.
    KeyByOption {
        usual: Need,
        options: &'static [&'static str],
        first_option: usize,
    },
    FirstChannel,
    Channels,
    ChannelPatterns,
}

impl Needs {
    /// A write needs to write its keys, and any other command to read them, but for those named here.
    pub fn of_command(name: &str, categories: Categories) -> Self {
        let keys = |first, others| Self::Keys { first, others };
        let each = |need| keys(need, need);
        match name {
            "publish" => Self::FirstChannel,
            "subscribe" => Self::Channels,
            "psubscribe" => Self::ChannelPatterns,
            "set" => Self::KeyByOption { usual: Need::WRITE, options: &["GET"], first_option: 3 },
            "bitfield" => Self::KeyByOption {
                usual: Need::READ,
                options: &["SET", "INCRBY"],
                first_option: 2,
            },
            // These return what they change, or may.
            "decr" | "decrby" | "eval" | "evalsha" | "getdel" | "getex" | "getset" | "hgetdel"
            | "hgetex" | "hincrby" | "hincrbyfloat" | "incr" | "incrby" | "incrbyfloat"
            | "move" | "setbit" | "spop" => each(Need::all()),
            // Redis counts what these return as facts about a key, not as its data.
            "exists" | "hexists" | "hlen" | "hstrlen" | "memory|usage" | "scard" | "sismember"
            | "strlen" | "touch" | "type" | "watch" => each(Need::empty()),
            "copy" => keys(Need::READ, Need::WRITE),
            "rename" | "renamenx" | "smove" => keys(Need::all(), Need::WRITE),
            "pfmerge" => keys(Need::all(), Need::READ),
            "bitop" | "sdiffstore" | "sinterstore" | "sunionstore" => keys(Need::WRITE, Need::READ),
            _ if name.ends_with(".merge") => keys(Need::WRITE, Need::READ),
            _ if categories.contains(Categories::WRITE) => each(Need::WRITE),
            _ => each(Need::READ),
        }
    }

    /// What a request needs of its key at this place among its keys.
    #[inline]
    pub fn of_key(&self, place: usize, request: Args) -> Need {
        match *self {
            Self::Keys { first, .. } if place == 0 => first,
            Self::Keys { others, .. } => others,
            Self::KeyByOption { usual, options, first_option } => {
                let is_option = |word: &[u8]| {
                    options.iter().any(|own| own.as_bytes().eq_ignore_ascii_case(word))
                };
                if request.from(first_option).iter().any(is_option) { Need::all() } else { usual }
            }
            Self::FirstChannel | Self::Channels | Self::ChannelPatterns => Need::all(),
        }
    }
}
