//! Steps over Redis's types that Bloomgate does not have.

use std::io::BufRead;

use super::input::Input;
use super::{RdbError, Result};

pub const EXPIRING_FIELDS: &str = "hash with expiring fields";

/// The shape of a value.
#[derive(Clone, Copy)]
enum Part {
    Length,
    Text,
    Raw(u64),
    /// A length, and that many times these parts.
    Many(&'static [Part]),
    All(&'static [Part]),
    /// A length that says which of these follows.
    OneOf(&'static [Part]),
}

use Part::{All, Length as L, Many, OneOf, Raw, Text as S};

const STREAM_START: Part = All(&[Many(&[S, S]), L, L, L, L, L, L, L, L]);
const PENDING: Part = Many(&[Raw(24), L]);
const OLD_CONSUMERS: Part = Many(&[S, Raw(8), Many(&[Raw(16)])]);
const GROUP_START: Part = All(&[S, L, L, L, PENDING]);
const GROUP: Part = All(&[GROUP_START, Many(&[S, Raw(16), Many(&[Raw(16)])])]);
const PRODUCERS: Part = All(&[L, L, Many(&[S, Many(&[S, L, L])]), L, L]);
/// An index, then a long string, an integer, a double or a short string.
const ARRAY_ELEMENT: Part = All(&[L, OneOf(&[S, Raw(8), Raw(8), S])]);
const ARRAY_CURSOR: Part = OneOf(&[All(&[]), L]);
const ARRAY: u8 = 28;

/// Skips a value and returns the name of its type.
pub fn skip(input: &mut Input<impl BufRead>, value_type: u8) -> Result<&'static str> {
    if value_type == ARRAY {
        let elements = input.length()?;
        skip_part(input, ARRAY_CURSOR)?;
        (0..elements).try_for_each(|_| skip_part(input, ARRAY_ELEMENT))?;
        return Ok("array");
    }
    let (name, shape) = match value_type {
        1 | 14 => ("list", Many(&[S])),
        10 => ("list", S),
        18 => ("list", Many(&[L, S])),
        5 => ("zset", Many(&[S, Raw(8)])),
        12 | 17 => ("zset", S),
        // Valkey's.
        22 => (EXPIRING_FIELDS, Many(&[S, S, Raw(8)])),
        9 => ("hash of Redis 2.4", S),
        24 => ("hash with expiring fields", All(&[Raw(8), Many(&[L, S, S])])),
        15 => ("stream", All(&[Many(&[S, S]), L, L, L, Many(&[S, L, L, PENDING, OLD_CONSUMERS])])),
        19 => ("stream", All(&[STREAM_START, Many(&[GROUP_START, OLD_CONSUMERS])])),
        21 => ("stream", All(&[STREAM_START, Many(&[GROUP])])),
        26 => ("stream", All(&[STREAM_START, Many(&[GROUP]), PRODUCERS])),
        27 => ("stream", All(&[STREAM_START, Many(&[GROUP, Many(&[Raw(16)])]), PRODUCERS])),
        _ => return Err(RdbError::UnknownType(value_type)),
    };
    skip_part(input, shape)?;
    Ok(name)
}

fn skip_part(input: &mut Input<impl BufRead>, part: Part) -> Result<()> {
    match part {
        L => input.length().map(drop),
        S => input.skip_string().map(drop),
        Raw(len) => input.skip(len),
        Many(parts) => (0..input.length()?).try_for_each(|_| skip_part(input, All(parts))),
        All(parts) => parts.iter().try_for_each(|&part| skip_part(input, part)),
        OneOf(parts) => {
            let part = parts.get(input.length()? as usize);
            skip_part(input, *part.ok_or(RdbError::Malformed("a value has an unknown tag"))?)
        }
    }
}
