//! One item a line.

use std::io::Read;

use anyhow::{Result, bail};
use memchr::{memchr, memchr_iter, memrchr};

use super::{BUFFER_BYTES, Format, damaged, find_damage, occurrences};
use crate::cli::load::batch::{Batcher, trim};

const LONGEST_LINE: usize = 1 << 20;

pub fn read(mut text: impl Read, format: &Format, batcher: &mut Batcher) -> Result<()> {
    let mut buffer = vec![0; LONGEST_LINE + BUFFER_BYTES];
    let mut filled = 0;
    let mut lines_before = 0;
    // Until a line feed is seen, the lines may be ending in bare carriage returns.
    let mut ending = b'\r';
    loop {
        let fresh = text.read(&mut buffer[filled..][..BUFFER_BYTES])?;
        let feed = memrchr(b'\n', &buffer[filled..filled + fresh]).map(|at| filled + at);
        filled += fresh;
        let end = match feed {
            Some(at) => {
                ending = b'\n';
                at + 1
            }
            None if fresh == 0 => filled,
            None if filled <= LONGEST_LINE => continue,
            None => match memrchr(b'\r', &buffer[..filled]) {
                Some(at) if filled - at <= LONGEST_LINE => at + 1,
                _ => bail!("line {} is longer than 1 MiB", lines_before + 1),
            },
        };
        let chunk = &buffer[..end];
        if let Some(at) = find_damage(chunk, format) {
            return Err(damaged(lines_before + occurrences(ending, &chunk[..at]) + 1, format));
        }
        add_lines(chunk, ending, format.raw, batcher)?;
        if fresh == 0 {
            return Ok(());
        }
        lines_before += occurrences(ending, chunk);
        buffer.copy_within(end..filled, 0);
        filled -= end;
    }
}

fn add_lines(chunk: &[u8], ending: u8, raw: bool, batcher: &mut Batcher) -> Result<()> {
    let has_returns = memchr(b'\r', chunk).is_some();
    let mut start = 0;
    for end in memchr_iter(ending, chunk).chain([chunk.len()]) {
        let line = &chunk[start..end];
        start = end + 1;
        if has_returns {
            add_line_with_returns(line, raw, batcher)?;
        } else {
            add_unless_blank(line, batcher)?;
        }
    }
    Ok(())
}

/// A carriage return inside a line may end an item or belong to one, so both readings go in.
/// Among raw bytes, the same holds for one at the end.
fn add_line_with_returns(line: &[u8], raw: bool, batcher: &mut Batcher) -> Result<()> {
    let content = line.strip_suffix(b"\r").unwrap_or(line);
    if raw && content.len() < line.len() {
        batcher.add_spelling(line)?;
    }
    if !content.contains(&b'\r') {
        return add_unless_blank(content, batcher);
    }
    batcher.add_spelling(content)?;
    content.split(|&byte| byte == b'\r').try_for_each(|piece| add_unless_blank(piece, batcher))
}

#[inline]
fn add_unless_blank(line: &[u8], batcher: &mut Batcher) -> Result<()> {
    if trim(line).is_empty() { Ok(()) } else { batcher.add(line) }
}
