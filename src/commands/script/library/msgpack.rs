//! `cmsgpack.pack` and `cmsgpack.unpack`, which choose among MessagePack's forms as Redis's do.

use super::json_encode::MAX_DEPTH;
use super::{give, positions, reserve};
use crate::commands::script::lua::{Native, Outcome, Raised, Stack, Value};

pub const FUNCTIONS: &[(&str, Native)] = &[("pack", pack), ("unpack", unpack)];

/// A table that lies deeper is packed as nil, which is also what ends a cycle.
const PACKED_DEPTH: usize = 16;
const LONGEST_HEAD: usize = 9;
const NIL: u8 = 0xc0;

fn pack(stack: &mut Stack) -> Outcome<usize> {
    if stack.arguments() == 0 {
        return Err(Raised::Argument(0, "MessagePack pack needs input.".into()));
    }
    let mut packed = Vec::new();
    for argument in 1..=stack.arguments() {
        stack.push_argument(argument)?;
        pack_and_pop(stack, &mut packed, 0)?;
    }
    give(stack, Value::Text(&packed))
}

/// Writes a marker, and the low `width` bytes of `bits`.
fn put(packed: &mut Vec<u8>, marker: u8, bits: u64, width: usize) {
    packed.push(marker);
    packed.extend_from_slice(&bits.to_be_bytes()[8 - width..]);
}

fn pack_and_pop(stack: &mut Stack, packed: &mut Vec<u8>, depth: usize) -> Outcome {
    let text_bytes = if let Value::Text(text) = stack.peek(0) { text.len() } else { 0 };
    reserve(stack, packed, LONGEST_HEAD + text_bytes)?;
    match stack.peek(0) {
        Value::Boolean(value) => packed.push(0xc2 + u8::from(value)),
        Value::Number(value) => pack_number(value, packed),
        Value::Text(text) => {
            match text.len() as u64 {
                len @ ..32 => packed.push(0xa0 + len as u8),
                len @ ..0x100 => put(packed, 0xd9, len, 1),
                len @ ..0x1_0000 => put(packed, 0xda, len, 2),
                len => put(packed, 0xdb, len, 4),
            }
            packed.extend_from_slice(text);
        }
        Value::Table if depth < PACKED_DEPTH => pack_table(stack, packed, depth + 1)?,
        _ => packed.push(NIL),
    }
    stack.pop();
    Ok(())
}

fn pack_number(value: f64, packed: &mut Vec<u8>) {
    let whole = value as i64;
    let bits = whole as u64;
    if whole as f64 != value || whole == i64::MAX {
        return match value as f32 {
            short if f64::from(short) == value => put(packed, 0xca, short.to_bits().into(), 4),
            _ => put(packed, 0xcb, value.to_bits(), 8),
        };
    }
    match whole {
        -32..0x80 => packed.push(bits as u8),
        0x80..0x100 => put(packed, 0xcc, bits, 1),
        0x100..0x1_0000 => put(packed, 0xcd, bits, 2),
        0x1_0000..0x1_0000_0000 => put(packed, 0xce, bits, 4),
        0x1_0000_0000.. => put(packed, 0xcf, bits, 8),
        -0x80.. => put(packed, 0xd0, bits, 1),
        -0x8000.. => put(packed, 0xd1, bits, 2),
        -0x8000_0000.. => put(packed, 0xd2, bits, 4),
        _ => put(packed, 0xd3, bits, 8),
    }
}

fn put_count(packed: &mut Vec<u8>, short_marker: u8, long_marker: u8, count: usize) {
    match count as u64 {
        count @ ..16 => packed.push(short_marker + count as u8),
        count @ ..0x1_0000 => put(packed, long_marker, count, 2),
        count => put(packed, long_marker + 1, count, 4),
    }
}

fn pack_table(stack: &mut Stack, packed: &mut Vec<u8>, depth: usize) -> Outcome {
    if let Some((len, _)) = positions(stack)?.filter(|(count, highest)| count == highest) {
        put_count(packed, 0x90, 0xdc, len);
        return (1..=len).try_for_each(|position| {
            stack.push_item(position)?;
            pack_and_pop(stack, packed, depth)
        });
    }
    let mut pairs = 0;
    stack.all_pairs(|_| {
        pairs += 1;
        Ok(true)
    })?;
    put_count(packed, 0x80, 0xde, pairs);
    let pack_pair = |stack: &mut Stack| {
        for place in [1, 0] {
            stack.push_copy(place)?;
            pack_and_pop(stack, packed, depth)?;
        }
        Ok(true)
    };
    stack.all_pairs(pack_pair).map(drop)
}

fn unpack(stack: &mut Stack) -> Outcome<usize> {
    let mut input = Input(stack.text_argument(1)?);
    let mut count = 0;
    while !input.0.is_empty() {
        input.push_value(stack, 0)?;
        count += 1;
    }
    Ok(count)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, len: u64) -> Outcome<&'a [u8]> {
        self.0.split_off(..len as usize).ok_or(Raised::because("Missing bytes in input."))
    }

    fn unsigned(&mut self, width: u64) -> Outcome<u64> {
        Ok(self.take(width)?.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    fn push_value(&mut self, stack: &mut Stack, depth: usize) -> Outcome {
        let marker = self.unsigned(1)?;
        let value = match marker {
            ..0x80 | 0xe0.. => Value::Number((marker as i8).into()),
            0xc0 => Value::Nil,
            0xc2 | 0xc3 => Value::Boolean(marker == 0xc3),
            0xca => Value::Number(f32::from_bits(self.unsigned(4)? as u32).into()),
            0xcb => Value::Number(f64::from_bits(self.unsigned(8)?)),
            0xcc..=0xcf => Value::Number(self.unsigned(1 << (marker - 0xcc))? as f64),
            0xd0..=0xd3 => {
                let width = 1 << (marker - 0xd0);
                let unused = 64 - 8 * width;
                Value::Number(((self.unsigned(width)? << unused) as i64 >> unused) as f64)
            }
            0xa0..0xc0 => Value::Text(self.take(marker - 0xa0)?),
            0xd9..=0xdb => {
                let len = self.unsigned(1 << (marker - 0xd9))?;
                Value::Text(self.take(len)?)
            }
            0x80..0xa0 | 0xdc..=0xdf if depth < MAX_DEPTH => {
                return self.push_table(stack, marker, depth + 1);
            }
            _ => return Err(Raised::because("Bad data format in input.")),
        };
        stack.push(value)
    }

    fn push_table(&mut self, stack: &mut Stack, marker: u64, depth: usize) -> Outcome {
        let count = if marker < 0xa0 { marker % 16 } else { self.unsigned(2 << (marker % 2))? };
        let is_map = matches!(marker, ..0x90 | 0xde..);
        stack.push(Value::Table)?;
        for position in 1..=count as usize {
            self.push_value(stack, depth)?;
            if is_map {
                self.push_value(stack, depth)?;
                stack.set_pair()?;
            } else {
                stack.set_item(position);
            }
        }
        Ok(())
    }
}
