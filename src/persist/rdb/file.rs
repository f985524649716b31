//! RDB files. What Redis has no place for goes in notes, which Redis skips.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use super::input::Input;
use super::output::{Output, PIECE_BYTES};
use super::value::{read_filter, write_filter};
use super::{
    MODULE, ModuleType, NEWEST_VERSION, RdbError, Result, STRING, WRITTEN_VERSION, crc64_digest,
    foreign,
};
use crate::keyspace::{DATABASES, Entry, Keyspace, Saved, SavedValue, Value};

const SLOT_SIZES: u8 = 0xf4;
const FUNCTION: u8 = 0xf5;
const MODULE_DATA: u8 = 0xf7;
const IDLE_TIME: u8 = 0xf8;
const USE_COUNT: u8 = 0xf9;
const NOTE: u8 = 0xfa;
const SIZE_HINT: u8 = 0xfb;
const EXPIRY_MILLIS: u8 = 0xfc;
const EXPIRY_SECONDS: u8 = 0xfd;
const SELECT: u8 = 0xfe;
const END: u8 = 0xff;

const POSITION_NOTE: &[u8] = b"bloomgate-position";
const LINEAGE_NOTE: &[u8] = b"bloomgate-lineage";
const SEED_NOTE: &[u8] = b"bloomgate-seed";
/// Stands before each filter that is ready.
const READY_NOTE: &[u8] = b"bloomgate-ready";
/// Redis's: the database that its replication stream had selected.
const STREAM_DB_NOTE: &[u8] = b"repl-stream-db";

/// So that their cache misses overlap.
const LOADED_TOGETHER: usize = 64;

/// Where a snapshot comes from. Redis's have position and lineage 0, and no seed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The position of the change stream that it was cut at.
    pub position: u64,
    /// Names the stream, so that no log is replayed onto another's snapshot.
    pub lineage: u64,
    /// The seed of new filters.
    pub seed: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Contents {
    pub origin: Origin,
    pub stream_db: u8,
    pub strings: u64,
    pub filters: u64,
    /// What was left out, by type.
    pub unsupported: BTreeMap<String, u64>,
}

pub fn write_file(
    mut file: impl Write,
    origin: Origin,
    stripes: impl Iterator<Item = Vec<Saved>>,
) -> io::Result<()> {
    let mut checksum = crc64_digest();
    let mut drain = |bytes: &[u8]| {
        checksum.update(bytes);
        file.write_all(bytes)
    };
    let mut out =
        Output { buffer: format!("REDIS{WRITTEN_VERSION:04}").into(), drain: Some(&mut drain) };
    write_note(&mut out, POSITION_NOTE, origin.position)?;
    write_note(&mut out, LINEAGE_NOTE, origin.lineage)?;
    if let Some(seed) = origin.seed {
        write_note(&mut out, SEED_NOTE, seed)?;
    }
    let mut selected = None;
    for Saved { db, value } in stripes.flatten() {
        if selected.replace(db) != Some(db) {
            out.buffer.extend([SELECT, db]);
        }
        match value {
            SavedValue::Text(entry) => {
                write_key(&mut out, STRING, entry.name(), entry.expires_at())?;
                if let Value::Text(text) = entry.value() {
                    out.string(text)?;
                }
            }
            SavedValue::Filter { name, expires_at, image } => {
                if image.ready {
                    write_note(&mut out, READY_NOTE, 1)?;
                }
                write_key(&mut out, MODULE, &name, expires_at)?;
                write_filter(&mut out, *image)?;
            }
        }
    }
    out.buffer.push(END);
    out.drain_from(0)?;
    file.write_all(&checksum.finalize().to_le_bytes())
}

fn write_note(out: &mut Output, name: &[u8], number: u64) -> io::Result<()> {
    out.buffer.push(NOTE);
    out.string(name)?;
    out.string(number.to_string().as_bytes())
}

fn write_key(out: &mut Output, value_type: u8, name: &[u8], expires_at: u64) -> io::Result<()> {
    if expires_at != 0 {
        out.buffer.push(EXPIRY_MILLIS);
        out.buffer.extend(expires_at.to_le_bytes());
    }
    out.buffer.push(value_type);
    out.string(name)
}

/// Rewinds the file and reads its header. Returns the length of its records and of its checksum.
fn open<R: Read + Seek>(mut file: R) -> Result<(BufReader<R>, u64, u64)> {
    let len = file.seek(io::SeekFrom::End(0))?;
    file.rewind()?;
    let mut header = [0; 9];
    let version = file
        .read_exact(&mut header)
        .ok()
        .and_then(|()| str::from_utf8(header.strip_prefix(b"REDIS")?).ok()?.parse().ok());
    let version: u16 = version.ok_or(RdbError::Malformed("it is not an RDB file"))?;
    if version > NEWEST_VERSION {
        return Err(RdbError::Version(version.into()));
    }
    let checksum_len = if version >= 5 { 8 } else { 0 };
    let records_len =
        len.checked_sub(9 + checksum_len).ok_or(RdbError::Malformed("it ends too early"))?;
    Ok((BufReader::with_capacity(PIECE_BYTES, file), records_len, checksum_len))
}

/// Call it before [`read_file`], which would allocate whatever a damaged size asks for.
pub fn verify_checksum(file: impl Read + Seek) -> Result<()> {
    let (mut file, records_len, checksum_len) = open(file)?;
    let mut digest = crc64_digest();
    let mut stored = [0; 8];
    file.rewind()?;
    io::copy(&mut file.by_ref().take(9 + records_len), &mut digest)?;
    file.read_exact(&mut stored[..checksum_len as usize])?;
    // Redis writes 0 if it is told not to compute one.
    if [0, digest.finalize()].contains(&u64::from_le_bytes(stored)) {
        Ok(())
    } else {
        Err(RdbError::Checksum)
    }
}

/// Loads the strings and filters into `keyspace` or, without one, only counts them.
pub fn read_file(file: impl Read + Seek, keyspace: Option<&Keyspace>) -> Result<Contents> {
    let (file, records_len, _) = open(file)?;
    let mut input = Input::new(file, records_len);
    let mut contents = Contents::default();
    let mut next = NextKey::default();
    let mut text = Vec::new();
    let mut entries = Vec::new();
    let load = |entries: &mut _| keyspace.into_iter().for_each(|keyspace| keyspace.load(entries));
    loop {
        match input.byte()? {
            END if input.left() == 0 => {
                load(&mut entries);
                return Ok(contents);
            }
            END => return Err(RdbError::Malformed("it goes on after its end")),
            SELECT => next.db = input.length()?,
            // Redis takes a time of 0 or less to be long past, and we take 0 for never.
            EXPIRY_MILLIS => next.expires_at = i64::from_le_bytes(input.bytes()?).max(1) as u64,
            EXPIRY_SECONDS => {
                next.expires_at = i32::from_le_bytes(input.bytes()?).max(1) as u64 * 1000
            }
            NOTE => {
                input.string(&mut next.name)?;
                input.string(&mut text)?;
                let number = str::from_utf8(&text).ok().and_then(|text| text.parse().ok());
                match (next.name.as_slice(), number) {
                    (POSITION_NOTE, Some(position @ ..0x4000_0000_0000_0000)) => {
                        contents.origin.position = position
                    }
                    (LINEAGE_NOTE, Some(lineage)) => contents.origin.lineage = lineage,
                    (SEED_NOTE, seed) => contents.origin.seed = seed,
                    (READY_NOTE, _) => next.ready = true,
                    (STREAM_DB_NOTE, Some(db)) => contents.stream_db = db.min(255) as u8,
                    _ => {}
                }
            }
            USE_COUNT => input.skip(1)?,
            IDLE_TIME => drop(input.length()?),
            SIZE_HINT => drop([input.length()?, input.length()?]),
            SLOT_SIZES => drop([input.length()?, input.length()?, input.length()?]),
            MODULE_DATA => drop([input.length()?, input.skip_fields()?]),
            FUNCTION => {
                input.skip_string()?;
                *contents.unsupported.entry("function library".into()).or_default() += 1;
            }
            value_type => {
                input.string(&mut next.name)?;
                let is_wanted = keyspace.is_some() && next.db < DATABASES.into();
                let into = is_wanted.then_some(&mut entries);
                let outcome = read_value(&mut input, value_type, &next, &mut text, into)?;
                if entries.len() == LOADED_TOGETHER {
                    load(&mut entries);
                }
                *match outcome {
                    Found::Other(name) => contents.unsupported.entry(name).or_default(),
                    _ if next.db >= DATABASES.into() => {
                        contents.unsupported.entry("key in a database past 15".into()).or_default()
                    }
                    Found::String => &mut contents.strings,
                    Found::Filter => &mut contents.filters,
                } += 1;
                next.expires_at = 0;
                next.ready = false;
            }
        }
    }
}

#[derive(Default)]
struct NextKey {
    db: u64,
    name: Vec<u8>,
    expires_at: u64,
    ready: bool,
}

enum Found {
    String,
    Filter,
    Other(String),
}

fn read_value(
    input: &mut Input<impl BufRead>,
    value_type: u8,
    key: &NextKey,
    text: &mut Vec<u8>,
    into: Option<&mut Vec<(u8, Entry)>>,
) -> Result<Found> {
    match (value_type, into) {
        (STRING, None) => input.skip_string().map(|_| Found::String),
        (STRING, Some(entries)) => {
            input.string(text)?;
            entries.push((key.db as u8, Entry::text(&key.name, text, key.expires_at)));
            Ok(Found::String)
        }
        (MODULE, into) => {
            let module = ModuleType::from_id(input.length()?);
            match into.filter(|_| module.is_filter()) {
                Some(entries) => {
                    let stored = read_filter(input, module)?.with_readiness(key.ready);
                    entries.push((key.db as u8, Entry::filter(&key.name, stored, key.expires_at)));
                }
                None => drop(input.skip_fields()?),
            }
            Ok(if module.is_filter() {
                Found::Filter
            } else {
                Found::Other(String::from_utf8_lossy(&module.name).into())
            })
        }
        _ => Ok(Found::Other(foreign::skip(input, value_type)?.into())),
    }
}
