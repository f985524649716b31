//! `cjson.decode`. Like Redis's it takes any bytes in a string and C's forms of numbers, and it
//! fills tables in the order of the text, which decides the order in which they are encoded again.

use super::json_encode::MAX_DEPTH;
use crate::commands::script::lua::{Outcome, Raised, Stack, Value};

pub fn decode(stack: &mut Stack) -> Outcome<usize> {
    if stack.arguments() != 1 {
        return Err(Raised::Argument(1, "expected 1 argument".into()));
    }
    let json = stack.text_argument(1)?;
    if matches!(json, [0, _, ..] | [_, 0, ..]) {
        return Err(Raised::because("JSON parser does not support UTF-16 or UTF-32"));
    }
    // For the longest string that it could hold.
    stack.admit(json.len())?;
    let mut parser = Parser { json, at: 0, token_start: 0, text: Vec::new() };
    let first = parser.next_token();
    parser.push_value(stack, first, 0)?;
    match parser.next_token() {
        Token::End => Ok(1),
        other => Err(parser.unexpected("the end", other)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Punctuation(u8),
    /// Its bytes are the parser's `text`.
    Text,
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

struct Parser<'a> {
    json: &'a [u8],
    at: usize,
    token_start: usize,
    text: Vec<u8>,
}

impl Parser<'_> {
    fn push_value(&mut self, stack: &mut Stack, token: Token, depth: usize) -> Outcome {
        match token {
            Token::Text => stack.push(Value::Text(&self.text)),
            Token::Number(value) => stack.push(Value::Number(value)),
            Token::Boolean(value) => stack.push(Value::Boolean(value)),
            Token::Null => stack.push(Value::Null),
            Token::Punctuation(b'[' | b'{') if depth == MAX_DEPTH => Err(Raised::because(format!(
                "Found too many nested data structures ({}) at character {}",
                depth + 1,
                self.at
            ))),
            Token::Punctuation(b'[') => self.push_list(stack, depth + 1),
            Token::Punctuation(b'{') => self.push_object(stack, depth + 1),
            other => Err(self.unexpected("value", other)),
        }
    }

    fn push_list(&mut self, stack: &mut Stack, depth: usize) -> Outcome {
        stack.push(Value::Table)?;
        let mut next = Some(self.next_token()).filter(|&token| token != Token::Punctuation(b']'));
        let mut len = 0;
        while let Some(token) = next {
            self.push_value(stack, token, depth)?;
            len += 1;
            stack.set_item(len);
            next = self.after_comma(b']', "comma or array end")?;
        }
        Ok(())
    }

    fn push_object(&mut self, stack: &mut Stack, depth: usize) -> Outcome {
        stack.push(Value::Table)?;
        let mut next = Some(self.next_token()).filter(|&token| token != Token::Punctuation(b'}'));
        while let Some(key) = next {
            if key != Token::Text {
                return Err(self.unexpected("object key string", key));
            }
            stack.push(Value::Text(&self.text))?;
            let colon = self.next_token();
            if colon != Token::Punctuation(b':') {
                return Err(self.unexpected("colon", colon));
            }
            let value = self.next_token();
            self.push_value(stack, value, depth)?;
            stack.set_pair()?;
            next = self.after_comma(b'}', "comma or object end")?;
        }
        Ok(())
    }

    /// The token after a comma, or none after `closer`.
    fn after_comma(&mut self, closer: u8, expected: &str) -> Outcome<Option<Token>> {
        match self.next_token() {
            Token::Punctuation(b',') => Ok(Some(self.next_token())),
            Token::Punctuation(mark) if mark == closer => Ok(None),
            other => Err(self.unexpected(expected, other)),
        }
    }

    fn unexpected(&self, expected: &str, token: Token) -> Raised {
        let found = match token {
            Token::Punctuation(b'{') => "T_OBJ_BEGIN",
            Token::Punctuation(b'}') => "T_OBJ_END",
            Token::Punctuation(b'[') => "T_ARR_BEGIN",
            Token::Punctuation(b']') => "T_ARR_END",
            Token::Punctuation(b':') => "T_COLON",
            Token::Punctuation(_) => "T_COMMA",
            Token::Text => "T_STRING",
            Token::Number(_) => "T_NUMBER",
            Token::Boolean(_) => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(cause) => cause,
        };
        let at = if matches!(token, Token::Invalid(_)) { self.at } else { self.token_start };
        Raised::because(format!("Expected {expected} but found {found} at character {}", at + 1))
    }

    /// A zero byte ends the text too.
    fn byte_at(&self, at: usize) -> u8 {
        self.json.get(at).copied().unwrap_or(0)
    }

    fn take(&mut self, len: usize, token: Token) -> Token {
        self.at += len;
        token
    }

    fn next_token(&mut self) -> Token {
        while matches!(self.byte_at(self.at), b' ' | b'\t' | b'\n' | b'\r') {
            self.at += 1;
        }
        self.token_start = self.at;
        match &self.json[self.at..] {
            [] | [0, ..] => Token::End,
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => {
                self.take(1, Token::Punctuation(*mark))
            }
            [b'"', ..] => self.string(),
            [b't', b'r', b'u', b'e', ..] => self.take(4, Token::Boolean(true)),
            [b'f', b'a', b'l', b's', b'e', ..] => self.take(5, Token::Boolean(false)),
            [b'n', b'u', b'l', b'l', ..] => self.take(4, Token::Null),
            [b'.', ..] => Token::Invalid("invalid token"),
            rest @ [first, ..] => match leading_number(rest) {
                Some((value, len)) => self.take(len, Token::Number(value)),
                None if b"+-".contains(first) => Token::Invalid("invalid number"),
                None => Token::Invalid("invalid token"),
            },
        }
    }

    fn string(&mut self) -> Token {
        self.text.clear();
        self.at += 1;
        loop {
            let rest = &self.json[self.at..];
            let plain = memchr::memchr3(b'"', b'\\', 0, rest).unwrap_or(rest.len());
            self.text.extend_from_slice(&rest[..plain]);
            self.at += plain;
            let (character, len) = match (self.byte_at(self.at), self.byte_at(self.at + 1)) {
                (0, _) => return Token::Invalid("unexpected end of string"),
                (b'"', _) => return self.take(1, Token::Text),
                (_, same @ (b'"' | b'\\' | b'/')) => (same.into(), 2),
                (_, b'b') => ('\x08', 2),
                (_, b't') => ('\t', 2),
                (_, b'n') => ('\n', 2),
                (_, b'f') => ('\x0c', 2),
                (_, b'r') => ('\r', 2),
                (_, b'u') => match self.unicode_escape() {
                    Some(character) => (character, 6 * character.len_utf16()),
                    None => return Token::Invalid("invalid unicode escape code"),
                },
                _ => return Token::Invalid("invalid escape code"),
            };
            self.text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.at += len;
        }
    }

    fn unicode_escape(&self) -> Option<char> {
        let units = self.json[self.at..].chunks_exact(6).map_while(|escape| {
            let mut digits = escape.strip_prefix(b"\\u")?.iter();
            digits.try_fold(0, |unit, &digit| {
                Some(unit << 4 | char::from(digit).to_digit(16)? as u16)
            })
        });
        char::decode_utf16(units).next()?.ok()
    }
}

/// The number with which `text` begins, and its length.
fn leading_number(text: &[u8]) -> Option<(f64, usize)> {
    let is_one_of = |at: usize, bytes: &[u8]| text.get(at).is_some_and(|byte| bytes.contains(byte));
    let digits_end =
        |from: usize| from + text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let start = usize::from(is_one_of(0, b"+-"));
    if let [b'0', b'x' | b'X', rest @ ..] = &text[start..] {
        let digits = rest.iter().map_while(|&digit| char::from(digit).to_digit(16));
        let (value, len) =
            digits.fold((0.0, 0), |(value, len), digit| (value * 16.0 + f64::from(digit), len + 1));
        return (len > 0)
            .then_some((if text[0] == b'-' { -value } else { value }, start + 2 + len));
    }
    let begins_with = |word: &&str| {
        text.get(start..start + word.len())
            .is_some_and(|head| head.eq_ignore_ascii_case(word.as_bytes()))
    };
    let mut end = digits_end(start);
    if let Some(word) = ["infinity", "inf", "nan"].into_iter().find(begins_with) {
        end += word.len();
    } else {
        if is_one_of(end, b".") {
            end = digits_end(end + 1);
        }
        let exponent = end + 1 + usize::from(is_one_of(end + 1, b"+-"));
        if is_one_of(end, b"eE") && is_one_of(exponent, b"0123456789") {
            end = digits_end(exponent);
        }
    }
    Some((str::from_utf8(&text[..end]).ok()?.parse().ok()?, end))
}
