//! The quoting of inline commands and configuration files.

use std::fmt::Write;

/// Splits a line at spaces, honouring quotes and their escapes. `None` if quotes do not balance.
pub fn split_words(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Some(words);
        }
        let plain = line
            .iter()
            .take_while(|byte| !byte.is_ascii_whitespace() && !b"\"'".contains(byte))
            .count();
        let mut word = line[..plain].to_vec();
        line = &line[plain..];
        if let [quote @ (b'"' | b'\''), rest @ ..] = line {
            line = unquote(*quote, rest, &mut word)?;
            if line.first().is_some_and(|next| !next.is_ascii_whitespace()) {
                return None;
            }
        }
        words.push(word);
    }
}

/// Appends the text up to the closing quote to `word`, and returns what follows that.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    loop {
        let (byte, rest) = match (quote, text) {
            (b'"', [b'\\', b'x', high, low, rest @ ..]) if hex(high).and(hex(low)).is_some() => {
                ((hex(high)? * 16 + hex(low)?) as u8, rest)
            }
            (b'"', [b'\\', escaped, rest @ ..]) => {
                let named = b"nrtba".iter().position(|name| name == escaped);
                (named.map_or(*escaped, |at| b"\n\r\t\x08\x07"[at]), rest)
            }
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte == quote => return Some(rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
            (_, []) => return None,
        };
        word.push(byte);
        text = rest;
    }
}

/// Any bytes as one printable word that [`split_words`] reads back. Use it for users' text in logs.
pub fn quote(text: &[u8]) -> String {
    let mut quoted = String::from('"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => quoted.extend(['\\', byte.into()]),
            b'\n' => quoted.push_str("\\n"),
            b'\r' => quoted.push_str("\\r"),
            b' '..=b'~' => quoted.push(byte.into()),
            _ => drop(write!(quoted, "\\x{byte:02x}")),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_survives_quoting() {
        let text: Vec<u8> = (0..=255).collect();
        assert_eq!(split_words(quote(&text).as_bytes()), Some(vec![text]));
    }

    #[test]
    fn words_are_split_as_redis_splits_them() {
        let words = split_words(br#" set 'it\'s' "a\tb" "" x"y z" "#).unwrap();
        assert_eq!(words, [&b"set"[..], b"it's", b"a\tb", b"", b"xy z"]);
        assert_eq!(split_words(br#"set "open"#), None);
        assert_eq!(split_words(br#""closed"early"#), None);
    }
}
