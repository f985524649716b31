//! `cjson.encode`, with the very bytes that Redis writes: a script may make an item of them.

use std::io::Write;

use super::{give, positions, reserve};
use crate::commands::script::lua::{Outcome, Raised, Stack, Value};
use crate::commands::script::number;

pub const MAX_DEPTH: usize = 1000;
/// A longer list must have at least half of its items.
const LONGEST_SPARSE_LIST: usize = 10;
/// Enough for any value but a string, with the punctuation around it.
const SCALAR_BYTES: usize = 32;
const ESCAPE_BYTES: usize = 6;

pub fn encode(stack: &mut Stack) -> Outcome<usize> {
    if stack.arguments() != 1 {
        return Err(Raised::Argument(1, "expected 1 argument".into()));
    }
    let mut json = Vec::new();
    stack.push_argument(1)?;
    write_top(stack, &mut json, 0)?;
    give(stack, Value::Text(&json))
}

fn refusal(value: Value, cause: &str) -> Raised {
    Raised::because(format!("Cannot serialise {}: {cause}", value.type_name()))
}

fn write_top(stack: &mut Stack, json: &mut Vec<u8>, depth: usize) -> Outcome {
    if stack.peek(0) != Value::Table {
        return write_scalar(stack, json, 0);
    }
    if depth == MAX_DEPTH {
        return Err(Raised::because(format!(
            "Cannot serialise, excessive nesting ({})",
            depth + 1
        )));
    }
    reserve(stack, json, SCALAR_BYTES)?;
    match positions(stack)? {
        Some((count, len)) if len > LONGEST_SPARSE_LIST && len > 2 * count => {
            Err(refusal(Value::Table, "excessively sparse array"))
        }
        Some((_, len @ 1..)) => write_list(stack, json, len, depth + 1),
        _ => write_object(stack, json, depth + 1),
    }
}

fn write_list(stack: &mut Stack, json: &mut Vec<u8>, len: usize, depth: usize) -> Outcome {
    for position in 1..=len {
        json.push(if position == 1 { b'[' } else { b',' });
        stack.push_item(position)?;
        write_top(stack, json, depth)?;
        stack.pop();
    }
    json.push(b']');
    Ok(())
}

fn write_object(stack: &mut Stack, json: &mut Vec<u8>, depth: usize) -> Outcome {
    json.push(b'{');
    let start = json.len();
    stack.all_pairs(|stack| {
        if json.len() > start {
            json.push(b',');
        }
        let quote: &[u8] = match stack.peek(1) {
            Value::Text(_) => b"",
            Value::Number(_) => b"\"",
            key => return Err(refusal(key, "table key must be a number or string")),
        };
        json.extend_from_slice(quote);
        write_scalar(stack, json, 1)?;
        json.extend_from_slice(quote);
        json.push(b':');
        write_top(stack, json, depth).map(|()| true)
    })?;
    json.push(b'}');
    Ok(())
}

/// Writes the value that has `place` others above it.
fn write_scalar(stack: &mut Stack, json: &mut Vec<u8>, place: u8) -> Outcome {
    let text_bytes = match stack.peek(place) {
        Value::Text(text) => {
            text.len() + ESCAPE_BYTES * text.iter().filter(|&&byte| needs_escape(byte)).count()
        }
        _ => 0,
    };
    reserve(stack, json, SCALAR_BYTES + text_bytes)?;
    match stack.peek(place) {
        Value::Nil | Value::Null => json.extend_from_slice(b"null"),
        Value::Boolean(true) => json.extend_from_slice(b"true"),
        Value::Boolean(false) => json.extend_from_slice(b"false"),
        Value::Number(value) if value.is_finite() => number::write_rounded(value, json),
        value @ Value::Number(_) => return Err(refusal(value, "must not be NaN or Inf")),
        Value::Text(text) => write_text(text, json),
        other => return Err(refusal(other, "type not supported")),
    }
    Ok(())
}

fn needs_escape(byte: u8) -> bool {
    matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f)
}

/// Bytes that are not ASCII pass as they are, whether they are UTF-8 or not.
fn write_text(text: &[u8], json: &mut Vec<u8>) {
    json.push(b'"');
    for &byte in text {
        match byte {
            _ if !needs_escape(byte) => json.push(byte),
            b'"' | b'\\' | b'/' => json.extend_from_slice(&[b'\\', byte]),
            0x08 => json.extend_from_slice(b"\\b"),
            b'\t' => json.extend_from_slice(b"\\t"),
            b'\n' => json.extend_from_slice(b"\\n"),
            0x0c => json.extend_from_slice(b"\\f"),
            b'\r' => json.extend_from_slice(b"\\r"),
            _ => drop(write!(json, "\\u{byte:04x}")),
        }
    }
    json.push(b'"');
}
