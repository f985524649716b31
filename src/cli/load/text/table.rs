//! One column of a CSV or TSV table.

use std::io::Read;

use anyhow::{Result, ensure};
use csv::ByteRecord;

use super::header::{self, Header, SEPARATORS};
use super::rows::Rows;
use super::{Format, damaged, find_damage};
use crate::cli::load::batch::{Batcher, trim};

const HEAD_BYTES: u64 = 256 << 10;

pub fn read(mut text: impl Read, name: &str, format: &Format, batcher: &mut Batcher) -> Result<()> {
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let header = header::find(&head, name, format)?;
    let mut rows = Rows::new(head.as_slice().chain(text), header.separator, format);
    let mut row = ByteRecord::new();
    let mut first_width = None;
    let named_columns = header.names.iter().filter(|name| !trim(name).is_empty()).count();
    while let Some(line) = rows.next(&mut row)? {
        if find_damage(row.as_slice(), format).is_some() {
            return Err(damaged(line, format));
        }
        // With one column, a title or a second header cannot be told from an item.
        if line < header.line && named_columns == 1 {
            row.get(header.column).map_or(Ok(()), |value| batcher.add_spelling(value))?;
        }
        if line <= header.line || named_columns > 1 && row == header.names {
            continue;
        }
        ensure!(
            is_aligned(&row, &header, *first_width.get_or_insert(row.len())),
            "line {line} has {} fields where the header has {}, so its item is in doubt; \
             mend the line, or pass --separator",
            row.len(),
            header.names.len()
        );
        let value = &row[header.column];
        let trimmed = trim(value);
        if trimmed.is_empty() {
            continue;
        }
        ensure!(
            !header.names.iter().any(|other| other.eq_ignore_ascii_case(trimmed))
                || header::positions(&row, name).iter().all(|&at| at == header.column),
            "line {line} is a second header, with the columns in another order"
        );
        ensure!(
            format.raw || !is_rounded_number(trimmed),
            "line {line} has a number that a spreadsheet has rounded, in the form 1.23E+15; \
             export the column as text, or pass --raw if that is the item"
        );
        batcher.add(value)?;
        // Quoted after a space, or shielded from a spreadsheet as a formula.
        if let [b'"', inner @ .., b'"'] | [b'=', b'"', inner @ .., b'"'] = trimmed {
            batcher.add_spelling(&unescaped(inner))?;
        }
        // A data frame turns a column of integers into floats as soon as one of them is missing.
        if let [digits @ .., b'.' | b',', b'0'] = trimmed
            && let unsigned @ [_, ..] = digits.strip_prefix(b"-").unwrap_or(digits)
            && unsigned.iter().all(u8::is_ascii_digit)
        {
            batcher.add_spelling(digits)?;
        }
    }
    Ok(())
}

/// Whether the row's fields surely stand under their names.
fn is_aligned(row: &ByteRecord, header: &Header, first_width: usize) -> bool {
    let width = header.names.len();
    let is_blank_from =
        |row: &ByteRecord, at| row.iter().skip(at).all(|field| trim(field).is_empty());
    if row.len() > width {
        // A separator at the end of every row, rather than one inside a value.
        row.len() == first_width && is_blank_from(row, width)
    } else if row.len() < width {
        // No missing field can shift the first column, but another separator can join the rest to it.
        let is_joined = row.len() == 1 && row[0].iter().any(|byte| SEPARATORS.contains(byte));
        header.column == 0 && !is_joined
            || row.len() > header.column && is_blank_from(&header.names, row.len())
    } else {
        first_width <= width
    }
}

fn is_rounded_number(value: &[u8]) -> bool {
    let [b'1'..=b'9', b'.' | b',', digits @ .., b'E', b'+', b'0'..=b'9', b'0'..=b'9'] = value
    else {
        return false;
    };
    digits.iter().all(u8::is_ascii_digit)
}

fn unescaped(quoted: &[u8]) -> Vec<u8> {
    let mut is_escape = false;
    let keep = |&byte: &u8| {
        is_escape = byte == b'"' && !is_escape;
        !is_escape
    };
    quoted.iter().copied().filter(keep).collect()
}
