//! `struct.pack`, `struct.unpack` and `struct.size`: C's types as bytes, on a 64-bit machine.

use super::{give, reserve};
use crate::commands::script::lua::{Native, Outcome, Raised, Stack, Value};

pub const FUNCTIONS: &[(&str, Native)] = &[("pack", pack), ("unpack", unpack), ("size", size)];

const WIDEST_INTEGER: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a width of 0, the whole string when packing, and the last number read when unpacking.
    Chars,
    /// Ends in a zero byte.
    Terminated,
}

#[derive(Clone, Copy)]
struct Field {
    kind: Kind,
    width: usize,
    /// The bytes before it that align it.
    gap: usize,
}

struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn of(stack: &mut Stack<'a>) -> Outcome<Self> {
        Ok(Self { rest: stack.text_argument(1)?, is_big_endian: false, alignment: 1 })
    }

    fn number_or(&mut self, default: usize) -> Outcome<usize> {
        let (digits, rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.rest = rest;
        if digits.is_empty() {
            return Ok(default);
        }
        let number = String::from_utf8_lossy(digits).parse::<i32>();
        number.map(|number| number as usize).map_err(|_| Raised::because("integral size overflow"))
    }

    /// The next field, which comes after `offset` bytes.
    fn next_field(&mut self, offset: usize) -> Outcome<Option<Field>> {
        while let Some(&letter) = self.rest.split_off_first() {
            let integer = if letter.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            let (kind, width) = match letter {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.number_or(4)?),
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Chars, self.number_or(1)?),
                b's' => (Kind::Terminated, 0),
                option => {
                    self.set_option(option)?;
                    continue;
                }
            };
            if kind == integer && width > WIDEST_INTEGER {
                return Err(Raised::because(format!(
                    "integral size {width} is larger than limit of {WIDEST_INTEGER}"
                )));
            }
            let alignment = if kind == Kind::Chars { 1 } else { width.clamp(1, self.alignment) };
            return Ok(Some(Field { kind, width, gap: offset.wrapping_neg() & (alignment - 1) }));
        }
        Ok(None)
    }

    fn set_option(&mut self, option: u8) -> Outcome {
        match option {
            b' ' => {}
            b'>' | b'<' => self.is_big_endian = option == b'>',
            b'!' => match self.number_or(8)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => {
                    return Err(Raised::because(format!("alignment {other} is not a power of 2")));
                }
            },
            _ => {
                return Err(Raised::Argument(
                    1,
                    format!("invalid format option '{}'", option.escape_ascii()).into(),
                ));
            }
        }
        Ok(())
    }

    /// Turns little-endian bytes into those of the format, or back.
    fn reorder(&self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.reverse();
        }
    }
}

fn pack(stack: &mut Stack) -> Outcome<usize> {
    let mut format = Format::of(stack)?;
    let mut packed = Vec::new();
    let mut argument = 1;
    while let Some(Field { kind, width, gap }) = format.next_field(packed.len())? {
        reserve(stack, &mut packed, 2 * WIDEST_INTEGER)?;
        let start = packed.len() + gap;
        packed.resize(start, 0);
        argument += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => packed.push(0),
            Kind::Chars | Kind::Terminated => {
                let text = stack.text_argument(argument)?;
                let text = if width == 0 { Some(text) } else { text.get(..width) };
                let text = text.ok_or(Raised::Argument(argument + 1, "string too short".into()))?;
                reserve(stack, &mut packed, text.len() + 1)?;
                packed.extend_from_slice(text);
                packed.extend((kind == Kind::Terminated).then_some(0));
            }
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                let bits = match stack.number_argument(argument)? {
                    value if kind == Kind::Float && width == 4 => (value as f32).to_bits().into(),
                    value if kind == Kind::Float => value.to_bits(),
                    value if value < 0.0 => value as i64 as u64,
                    value => value as u64,
                };
                packed.extend_from_slice(&bits.to_le_bytes());
                packed.resize(start + width, 0);
                format.reorder(&mut packed[start..]);
            }
        }
    }
    give(stack, Value::Text(&packed))
}

/// Returns the values, and then the position after them.
fn unpack(stack: &mut Stack) -> Outcome<usize> {
    let mut format = Format::of(stack)?;
    let data = stack.text_argument(2)?;
    let first = if stack.argument(3) == Value::Nil { 1.0 } else { stack.number_argument(3)? };
    let mut at = (first as usize)
        .checked_sub(1)
        .ok_or(Raised::Argument(3, "offset must be 1 or greater".into()))?;
    let mut count = 0;
    while let Some(Field { kind, mut width, gap }) = format.next_field(at)? {
        let too_short = || Raised::Argument(2, "data string too short".into());
        at = at.saturating_add(gap);
        let rest = data.get(at..).ok_or_else(too_short)?;
        if kind == Kind::Terminated {
            width =
                1 + memchr::memchr(0, rest).ok_or(Raised::because("unfinished string in data"))?;
        } else if kind == Kind::Chars && width == 0 {
            let Some(Value::Number(len)) = (count > 0).then(|| stack.peek(0)) else {
                return Err(Raised::because("format 'c0' needs a previous size"));
            };
            stack.pop();
            count -= 1;
            width = len as usize;
        }
        let bytes = rest.get(..width).ok_or_else(too_short)?;
        at += width;
        stack.push(match kind {
            Kind::Padding => continue,
            Kind::Chars => Value::Text(bytes),
            Kind::Terminated => Value::Text(&bytes[..width - 1]),
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                Value::Number(read_number(&format, kind, bytes))
            }
        })?;
        count += 1;
    }
    give(stack, Value::Number(at as f64 + 1.0)).map(|_| count + 1)
}

fn read_number(format: &Format, kind: Kind, bytes: &[u8]) -> f64 {
    let mut ordered = [0; WIDEST_INTEGER];
    ordered[..bytes.len()].copy_from_slice(bytes);
    format.reorder(&mut ordered[..bytes.len()]);
    let bits = u64::from_le_bytes(std::array::from_fn(|at| ordered[at]));
    let unused = 64 - 8 * bytes.len().clamp(1, 8);
    match kind {
        Kind::Float if bytes.len() == 4 => f32::from_bits(bits as u32).into(),
        Kind::Float => f64::from_bits(bits),
        Kind::Signed => ((bits << unused) as i64 >> unused) as f64,
        _ => bits as f64,
    }
}

fn size(stack: &mut Stack) -> Outcome<usize> {
    let mut format = Format::of(stack)?;
    let mut size = 0;
    while let Some(field) = format.next_field(size)? {
        if field.width == 0 && matches!(field.kind, Kind::Chars | Kind::Terminated) {
            return Err(Raised::Argument(1, "options 'c0' and 's' have no fixed size".into()));
        }
        stack.count_work(0)?;
        size += field.gap + field.width;
    }
    give(stack, Value::Number(size as f64))
}
