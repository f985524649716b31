//! The rows of a table, with their line numbers.
//!
//! The `csv` crate accepts any input, so one stray quotation mark would silently swallow the rows
//! after it. Its input therefore passes through a check of the quoting.

use std::io::{self, Read};

use anyhow::Result;
use csv::ByteRecord;

use super::{BUFFER_BYTES, Format};
use crate::cli::load::batch::trim;

/// Keeps memory bounded when a quotation is never closed.
const LONGEST_ROW: usize = 16 << 20;

pub struct Rows<R>(csv::Reader<Strict<io::Chain<R, &'static [u8]>>>);

impl<R: Read> Rows<R> {
    pub fn new(text: R, separator: u8, format: &Format) -> Self {
        let strict = Strict {
            text: text.chain(&b"\n"[..]),
            separator,
            quoting: !format.no_quotes,
            place: Place::FieldStart,
            after_return: false,
            line: 1,
            row_line: 1,
            row_bytes: 0,
            fault: None,
        };
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).quoting(strict.quoting).buffer_capacity(BUFFER_BYTES);
        Self(builder.has_headers(false).flexible(true).from_reader(strict))
    }

    /// Reads the next row that is not blank, and returns the line on which it ends.
    pub fn next(&mut self, row: &mut ByteRecord) -> Result<Option<u64>> {
        while self.0.read_byte_record(row)? {
            if !trim(row.as_slice()).is_empty() {
                return Ok(Some(self.0.position().line() - 1));
            }
        }
        Ok(None)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    FieldStart,
    Unquoted,
    Quoted,
    /// After a quotation mark that closes the field, unless another one follows.
    Closing,
    Closed,
}

/// Fails at faulty quoting, and ends every row with a line feed so that lines are counted right.
struct Strict<R> {
    text: R,
    separator: u8,
    quoting: bool,
    place: Place,
    after_return: bool,
    line: u64,
    row_line: u64,
    row_bytes: usize,
    /// Reported once the rows before it have been read.
    fault: Option<&'static str>,
}

const STRAY_QUOTE: &str =
    "has a stray quotation mark; mend it, or pass --no-quotes if the table quotes nothing";

impl<R> Strict<R> {
    /// Returns how many bytes are left.
    fn check(&mut self, bytes: &mut [u8]) -> usize {
        let mut kept = 0;
        for at in 0..bytes.len() {
            let mut byte = bytes[at];
            let is_quoted = self.place == Place::Quoted;
            if std::mem::replace(&mut self.after_return, byte == b'\r' && !is_quoted)
                && byte == b'\n'
            {
                continue;
            }
            self.place = match (self.place, byte) {
                (Place::Quoted, b'"') => Place::Closing,
                (Place::Quoted, _) => {
                    self.line += u64::from(byte == b'\n');
                    Place::Quoted
                }
                (_, b'\r' | b'\n') => {
                    byte = b'\n';
                    self.line += 1;
                    self.row_line = self.line;
                    self.row_bytes = 0;
                    Place::FieldStart
                }
                _ if byte == self.separator => Place::FieldStart,
                (Place::FieldStart | Place::Closing, b'"') if self.quoting => Place::Quoted,
                (Place::FieldStart | Place::Unquoted, _) => Place::Unquoted,
                (Place::Closing | Place::Closed, b' ' | b'\t') => Place::Closed,
                (Place::Closing | Place::Closed, _) => {
                    self.fault = Some(STRAY_QUOTE);
                    break;
                }
            };
            bytes[kept] = byte;
            kept += 1;
            self.row_bytes += 1;
        }
        if self.row_bytes > LONGEST_ROW {
            self.fault = Some("starts a row of over 16 MiB, or has a stray quotation mark");
        }
        kept
    }
}

impl<R: Read> Read for Strict<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(fault) = self.fault {
                return Err(io::Error::other(format!("line {} {fault}", self.row_line)));
            }
            match self.text.read(buffer)? {
                0 if self.place == Place::Quoted => self.fault = Some(STRAY_QUOTE),
                0 => return Ok(0),
                len => match self.check(&mut buffer[..len]) {
                    0 => {}
                    kept => return Ok(kept),
                },
            }
        }
    }
}
