//! Finds a table's separator, its header and the wanted column, below any title.

use anyhow::{Result, bail, ensure};
use csv::ByteRecord;

use super::rows::Rows;
use super::{Format, damaged, find_damage, occurrences};
use crate::cli::load::batch::trim;

pub const SEPARATORS: [u8; 4] = *b",\t;|";
const ROWS_SEARCHED: usize = 100;
/// How far below a title the real header may be expected.
const TITLE_LINES: u64 = 10;

pub struct Header {
    pub separator: u8,
    pub line: u64,
    pub names: ByteRecord,
    pub column: usize,
    /// The nearest rows that are not blank.
    above: Option<(u64, ByteRecord)>,
    width_below: usize,
}

/// `head` is the start of the text.
pub fn find(head: &[u8], column: &str, format: &Format) -> Result<Header> {
    let separators = format.separator.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
    let mut candidates: Vec<_> = separators
        .iter()
        .flat_map(|&separator| rows_naming(head, column, separator, format))
        .collect();
    // The name alone on a line is a title if a wider row has it too, and fits any separator.
    candidates.sort_by_key(|candidate| (candidate.names.len() == 1, candidate.line));
    if candidates.is_empty() {
        ensure!(!trim(head).is_empty(), "the source is empty");
        if let Some(at) = find_damage(head, format) {
            return Err(damaged(occurrences(b'\n', &head[..at]) + 1, format));
        }
        bail!(
            "found no header with a column named {column:?}; if the separator is not a comma, \
             tab, semicolon or bar, pass --separator"
        );
    }
    let header = candidates.remove(0);
    if header.names.len() > 1 && format.header_line.is_none() {
        ensure_only_titles_above(&header, &candidates)?;
    }
    candidates.retain(|other| other.names.len() > 1);

    ensure!(
        candidates.iter().all(|other| other.line != header.line),
        "the header on line {} can be split in two ways; pass --separator",
        header.line
    );
    // If many rows have the name in another place, it is just a value of that other column.
    candidates.retain(|other| (other.separator, other.column) != (header.separator, header.column));
    if let [rival] = &candidates[..] {
        ensure!(rival.line > header.line + TITLE_LINES, either_line(header.line, rival.line));
    }
    ensure!(
        positions(&header.names, column).len() == 1,
        "the header on line {} has several columns named {column:?}",
        header.line
    );
    Ok(header)
}

fn either_line(first: u64, second: u64) -> String {
    format!("line {first} or line {second} could be the header; pass --header-line")
}

/// What stands above the header is not loaded, so it must not look like the start of a table.
fn ensure_only_titles_above(header: &Header, others: &[Header]) -> Result<()> {
    let Some((line_above, above)) = &header.above else { return Ok(()) };
    if let Some(alone) = others.iter().find(|other| other.line < header.line) {
        ensure!(
            alone.line == *line_above && header.width_below > 1,
            either_line(alone.line, header.line)
        );
    }
    let is_spaced = |row: &ByteRecord| row.iter().skip(1).any(|field| field.starts_with(b" "));
    let is_full = above.len() == header.names.len() && above.iter().all(|it| !trim(it).is_empty());
    let is_prose = is_spaced(above) && !is_spaced(&header.names);
    ensure!(!is_full || is_prose, either_line(*line_above, header.line));
    Ok(())
}

fn rows_naming(head: &[u8], column: &str, separator: u8, format: &Format) -> Vec<Header> {
    let mut reader = Rows::new(head, separator, format);
    let mut row = ByteRecord::new();
    // With the wrong separator the quoting looks faulty; a real fault comes up again later.
    let rows: Vec<_> = std::iter::from_fn(|| Some((reader.next(&mut row).ok()??, row.clone())))
        .take(format.header_line.map_or(ROWS_SEARCHED, |line| line as usize))
        .collect();
    let header_at = |(at, (line, names)): (usize, &(u64, ByteRecord))| {
        Some(Header {
            separator,
            line: Some(*line)
                .filter(|&line| format.header_line.is_none_or(|wanted| wanted == line))?,
            column: *positions(names, column).first()?,
            names: names.clone(),
            above: rows[..at].last().cloned(),
            width_below: rows.get(at + 1).map_or(0, |(_, below)| below.len()),
        })
    };
    rows.iter().enumerate().filter_map(header_at).collect()
}

/// The fields that are `name` exactly or, if there are none, but for letter case and spacing.
pub fn positions(row: &ByteRecord, name: &str) -> Vec<usize> {
    let matching = |normal: fn(&[u8]) -> String| {
        let name = normal(name.as_bytes());
        (0..row.len()).filter(|&at| normal(&row[at]) == name).collect::<Vec<_>>()
    };
    let exact = matching(|field| String::from_utf8_lossy(field).into());
    if !exact.is_empty() {
        return exact;
    }
    matching(|field| {
        let text = String::from_utf8_lossy(trim(field)).to_lowercase();
        text.trim_matches('"').replace([' ', '-', '\u{a0}'], "_")
    })
}
