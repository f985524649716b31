//! A key's name, which is any bytes, as short text that no other name shares.
//!
//! Prometheus drops samples when two series have the same labels, so a lossy conversion would let
//! one key hide another.

use ring::digest::{SHA256, digest};

const SHOWN_BYTES: usize = 128;

/// Readable characters stay, a backslash is doubled, and any other byte becomes `\xNN`. A long
/// name is cut, and ends in `\...` and a hash of the whole.
pub fn of(name: &[u8]) -> String {
    let mut label = String::new();
    let escape = |label: &mut String, bytes: &[u8]| {
        label.extend(bytes.iter().map(|byte| format!("\\x{byte:02x}")));
    };
    for chunk in name[..name.len().min(SHOWN_BYTES)].utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\\' => label.push_str("\\\\"),
                _ if is_unreadable(character) => {
                    escape(&mut label, character.encode_utf8(&mut [0; 4]).as_bytes());
                }
                _ => label.push(character),
            }
        }
        escape(&mut label, chunk.invalid());
    }
    if name.len() > SHOWN_BYTES {
        label.push_str("\\...");
        label.extend(digest(&SHA256, name).as_ref()[..16].iter().map(|byte| format!("{byte:02x}")));
    }
    label
}

/// Controls, and the marks that are invisible or reorder the text around them.
fn is_unreadable(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
        )
}
