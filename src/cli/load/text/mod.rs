//! Turns a stream of bytes into items.

mod header;
mod lines;
mod rows;
mod table;

use std::io::{BufRead, BufReader, Cursor, Read};

use anyhow::{Result, anyhow};
use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::arguments::Format;
use super::batch::Batcher;

const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

pub fn read(input: impl Read, format: &Format, batcher: &mut Batcher) -> Result<()> {
    let text = decoded(input, format)?;
    match &format.column {
        Some(column) => table::read(text, column, format, batcher),
        None => lines::read(text, format, batcher),
    }
}

/// Close to the number of items, and far quicker to find.
pub fn count_lines(input: impl Read, format: &Format) -> Result<u64> {
    let mut text = BufReader::with_capacity(BUFFER_BYTES, decoded(input, format)?);
    let mut feeds = 0;
    let mut returns = 0;
    loop {
        let chunk = text.fill_buf()?;
        if chunk.is_empty() {
            return Ok(feeds.max(returns));
        }
        feeds += occurrences(b'\n', chunk);
        returns += occurrences(b'\r', chunk);
        let len = chunk.len();
        text.consume(len);
    }
}

fn occurrences(byte: u8, text: &[u8]) -> u64 {
    memchr::memchr_iter(byte, text).count() as u64
}

fn decoded<'a>(mut input: impl Read + 'a, format: &Format) -> Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
    let is_gzip = magic == GZIP_MAGIC;
    let input = Cursor::new(magic).chain(input);
    let bytes: Box<dyn Read> =
        if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    if format.raw {
        return Ok(bytes);
    }
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding(format.encoding.or(Some(UTF_8)))
        .bom_override(true)
        .strip_bom(true)
        .build_with_buffer(bytes, vec![0; BUFFER_BYTES])?;
    Ok(Box::new(decoder))
}

/// Where decoding has failed, here or in an earlier program: either leaves U+FFFD behind, and
/// UTF-16 that is read as UTF-8 leaves NULs.
fn find_damage(text: &[u8], format: &Format) -> Option<usize> {
    const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();
    if format.raw {
        return None;
    }
    memchr::memchr2_iter(0, REPLACEMENT[0], text)
        .find(|&at| text[at] == 0 || text[at..].starts_with(REPLACEMENT))
}

fn damaged(line: u64, format: &Format) -> anyhow::Error {
    anyhow!(
        "line {line} is not {} text, or holds NUL or U+FFFD; name its encoding with --encoding, \
         or pass --raw to load the bytes as they are",
        format.encoding.unwrap_or(UTF_8).name()
    )
}
