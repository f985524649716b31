//! Replies as Lua values and back, by Redis's rules.

use super::lua::{Outcome, Raised, Stack, Value};
use crate::resp::{Reply, parse_integer};

const MAX_DEPTH: usize = 128;
/// Tables can share their parts, and so stand for far more than they take.
const MAX_VALUES: usize = 1 << 24;

/// Pushes a table with one field.
pub fn push_wrapped(stack: &mut Stack, field: &str, value: Value) -> Outcome {
    stack.push(Value::Table)?;
    stack.set_field(field, |stack| stack.push(value))
}

/// Takes one reply, which a command of ours has written, off `input`.
#[inline]
pub fn push_reply(stack: &mut Stack, input: &mut &[u8]) -> Outcome {
    // What a guard's commands answer.
    if let [b':', digit, b'\r', b'\n', rest @ ..] = *input {
        *input = rest;
        return stack.push(Value::Number((digit - b'0').into()));
    }
    push_any_reply(stack, input)
}

/// Takes off `len` bytes and the line break after them.
fn take<'a>(input: &mut &'a [u8], len: usize) -> Outcome<&'a [u8]> {
    let line =
        input.split_off(..len + 2).ok_or(Raised::because("the command's reply is cut short"))?;
    Ok(&line[..len])
}

fn take_line<'a>(input: &mut &'a [u8]) -> Outcome<&'a [u8]> {
    take(input, memchr::memchr(b'\r', input).unwrap_or(input.len()))
}

fn push_any_reply(stack: &mut Stack, input: &mut &[u8]) -> Outcome {
    let (marker, line) = take_line(input)?.split_first().unwrap_or((&b'_', &[]));
    let number =
        || str::from_utf8(line).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN);
    let len = parse_integer(line).and_then(|len| usize::try_from(len).ok());
    match (marker, len) {
        (b':', Some(count)) => stack.push(Value::Number(count as f64)),
        (b':', None) => stack.push(Value::Number(number())),
        (b'+', _) => push_wrapped(stack, "ok", Value::Text(line)),
        (b'-', _) => push_wrapped(stack, "err", Value::Text(line)),
        (b',', _) => push_wrapped(stack, "double", Value::Number(number())),
        (b'#', _) => stack.push(Value::Boolean(line == b"t")),
        (b'$', Some(len)) => stack.push(Value::Text(take(input, len)?)),
        (b'=', Some(len)) => stack.push(Value::Text(&take(input, len)?["txt:".len()..])),
        (b'*', Some(len)) => stack.push_list(len, |stack, _| push_reply(stack, input)),
        (b'$' | b'*', None) => stack.push(Value::Boolean(false)),
        (b'%', Some(len)) => push_pairs(stack, "map", len, input, push_reply),
        (b'~', Some(len)) => {
            push_pairs(stack, "set", len, input, |stack, _| stack.push(Value::Boolean(true)))
        }
        _ => stack.push(Value::Nil),
    }
}

fn push_pairs(
    stack: &mut Stack,
    field: &str,
    len: usize,
    input: &mut &[u8],
    push_value: fn(&mut Stack, &mut &[u8]) -> Outcome,
) -> Outcome {
    stack.push(Value::Table)?;
    stack.set_field(field, |stack| {
        stack.push(Value::Table)?;
        (0..len).try_for_each(|_| {
            // A name that is a status would be a table, under which no script could find it.
            if input.starts_with(b"+") {
                stack.push(Value::Text(&take_line(input)?[1..]))?;
            } else {
                push_reply(stack, input)?;
            }
            push_value(stack, input)?;
            stack.set_pair()
        })
    })
}

/// Writes the value on top of the stack.
#[inline]
pub fn write_reply(stack: &mut Stack, reply: &mut Reply) -> Outcome {
    ReplyWriter { reply, values_left: MAX_VALUES }.write_top(stack, 0)
}

struct ReplyWriter<'a> {
    reply: &'a mut Reply,
    values_left: usize,
}

impl ReplyWriter<'_> {
    fn write_top(&mut self, stack: &mut Stack, depth: usize) -> Outcome {
        self.values_left = self
            .values_left
            .checked_sub(1)
            .ok_or(Raised::because("the script's reply has too many values"))?;
        match stack.peek(0) {
            _ if self.reply.overflowed => {
                return Err(Raised::because("the script's reply is too large"));
            }
            Value::Number(number) => self.reply.integer(truncate(number)),
            Value::Text(text) => self.reply.bulk(text),
            Value::Boolean(value) if stack.host.is_resp3() => self.reply.boolean(value),
            Value::Boolean(true) => self.reply.integer(1),
            Value::Table if depth == MAX_DEPTH => {
                return Err(Raised::because("the script's reply is nested too deeply"));
            }
            Value::Table => self.write_table(stack, depth + 1)?,
            _ => self.reply.null(),
        }
        Ok(())
    }

    fn write_table(&mut self, stack: &mut Stack, depth: usize) -> Outcome {
        for field in ["err", "ok", "double", "big_number", "verbatim_string", "map", "set"] {
            stack.push_field(field)?;
            match (field, stack.peek(0)) {
                ("err", Value::Text(text)) => self.reply.error(String::from_utf8_lossy(text)),
                ("ok", Value::Text(text)) => self.reply.status(String::from_utf8_lossy(text)),
                ("double", Value::Number(number)) => self.reply.double(number),
                ("big_number", Value::Text(digits)) => self.reply.big_number(digits),
                ("verbatim_string", Value::Table) => self.write_text(stack)?,
                ("map", Value::Table) => self.write_pairs(stack, depth, &[1, 0], Reply::map)?,
                ("set", Value::Table) => self.write_pairs(stack, depth, &[1], Reply::set)?,
                _ => {
                    stack.pop();
                    continue;
                }
            }
            stack.pop();
            return Ok(());
        }
        self.write_list(stack, depth)
    }

    fn write_text(&mut self, stack: &mut Stack) -> Outcome {
        stack.push_field("string")?;
        match stack.peek(0) {
            Value::Text(text) => self.reply.text(&String::from_utf8_lossy(text)),
            _ => self.reply.null(),
        }
        stack.pop();
        Ok(())
    }

    /// `places` says what to write of each pair: 1 for its key, and 0 for its value.
    fn write_pairs(
        &mut self,
        stack: &mut Stack,
        depth: usize,
        places: &[u8],
        write_head: fn(&mut Reply, usize),
    ) -> Outcome {
        let start = self.reply.buffer.len();
        let mut len = 0;
        stack.all_pairs(|stack| {
            for &place in places {
                stack.push_copy(place)?;
                self.write_top(stack, depth)?;
                stack.pop();
            }
            len += 1;
            Ok(true)
        })?;
        self.reply.insert_at(start, |reply| write_head(reply, len));
        Ok(())
    }

    /// A list ends at its first nil.
    fn write_list(&mut self, stack: &mut Stack, depth: usize) -> Outcome {
        let start = self.reply.buffer.len();
        let mut len = 0;
        stack.push_item(1)?;
        while stack.peek(0) != Value::Nil {
            self.write_top(stack, depth)?;
            stack.pop();
            len += 1;
            stack.push_item(len + 1)?;
        }
        stack.pop();
        self.reply.insert_at(start, |reply| reply.array(len));
        Ok(())
    }
}

/// What does not fit becomes the lowest integer, as on Redis.
fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}
