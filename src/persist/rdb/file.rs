//! RDB files. What Redis has no place for goes in notes, which Redis skips.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use super::foreign::EXPIRING_FIELDS;
use super::input::Input;
use super::output::{Output, PIECE_BYTES};
use super::sketch::{EXACT_DIGEST_NOTE, exact_digest};
use super::value::{Encoding, type_byte, write_value};
use super::{
    BITMAP_NOTE, LACKS_ITEMS_NOTE, RdbError, Result, WRITTEN_VERSION, crc64_digest, is_readable,
};
use crate::keyspace::{
    DATABASES, Entry, Expiry, Keyspace, OwnedValue, Readiness, Saved, ValueImage, ValueType,
};
use crate::sketch::Sketch;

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
    pub keys: KeyCounts,
    /// What was left out, by type.
    pub unsupported: BTreeMap<String, u64>,
    /// The databases and names of the hashes among them, such as those whose fields expire. Later
    /// commands must not be taken to create these.
    pub left_out_hashes: Vec<(u8, Vec<u8>)>,
}

/// How many keys there are of each type.
#[derive(Debug, Default)]
pub struct KeyCounts(BTreeMap<ValueType, u64>);

/// Such as "2 filters and 10 strings".
impl std::fmt::Display for KeyCounts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let counts: Vec<_> =
            self.0.iter().map(|(of_type, count)| format!("{count} {}", of_type.plural())).collect();
        match &counts[..] {
            [] => write!(formatter, "no keys"),
            [only] => write!(formatter, "{only}"),
            [others @ .., last] => write!(formatter, "{} and {last}", others.join(", ")),
        }
    }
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
    for Saved { db, name, expiry, image } in stripes.flatten() {
        if selected.replace(db) != Some(db) {
            out.buffer.extend([SELECT, db]);
        }
        if let ValueImage::Filter(filter) = &image {
            match filter.readiness {
                Readiness::Undeclared => {}
                Readiness::Ready => write_note(&mut out, READY_NOTE, 1)?,
                Readiness::LacksItems => write_note(&mut out, LACKS_ITEMS_NOTE, 1)?,
            }
        }
        if let ValueImage::Bitmap(_) = image {
            write_note(&mut out, BITMAP_NOTE, 1)?;
        }
        if let ValueImage::Sketch(sketch) = &image
            && let Some(exact) = exact_digest(sketch)
        {
            out.buffer.push(NOTE);
            out.string(EXACT_DIGEST_NOTE)?;
            out.string(&exact)?;
        }
        if let Some(unix_millis) = expiry.unix_millis() {
            out.buffer.push(EXPIRY_MILLIS);
            out.buffer.extend(unix_millis.to_le_bytes());
        }
        out.buffer.push(type_byte(&image));
        out.string(&name)?;
        write_value(&mut out, image)?;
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

/// Rewinds the file and reads its header. Returns the length of its records and of its checksum.
fn open<R: Read + Seek>(mut file: R) -> Result<(BufReader<R>, u64, u64)> {
    let len = file.seek(io::SeekFrom::End(0))?;
    file.rewind()?;
    let mut header = [0; 9];
    let version = file
        .read_exact(&mut header)
        .ok()
        .and_then(|()| header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY")))
        .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    let version: u16 = version.ok_or(RdbError::Malformed("it is not an RDB file"))?;
    if !is_readable(version) {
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

/// Loads the keys into `keyspace` or, without one, only counts them.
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
            EXPIRY_MILLIS => next.expiry = Expiry::at(i64::from_le_bytes(input.bytes()?)),
            EXPIRY_SECONDS => {
                next.expiry = Expiry::at(i64::from(i32::from_le_bytes(input.bytes()?)) * 1000)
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
                    (READY_NOTE, _) => next.readiness = Readiness::Ready,
                    (LACKS_ITEMS_NOTE, _) => next.readiness = Readiness::LacksItems,
                    (BITMAP_NOTE, _) => next.is_bitmap = true,
                    (EXACT_DIGEST_NOTE, _) => next.exact_digest = Some(std::mem::take(&mut text)),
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
            type_byte => {
                input.string(&mut next.name)?;
                let encoding = match Encoding::identify(&mut input, type_byte)? {
                    Ok(Encoding::Text) if next.is_bitmap => Ok(Encoding::Bitmap),
                    other => other,
                };
                let count = match encoding {
                    Err(foreign) => {
                        let type_name = foreign.skip(&mut input)?;
                        if type_name.starts_with("hash") && next.db < DATABASES.into() {
                            contents.left_out_hashes.push((next.db as u8, next.name.clone()));
                        }
                        contents.unsupported.entry(type_name).or_default()
                    }
                    Ok(encoding) if next.db >= DATABASES.into() => {
                        encoding.skip(&mut input)?;
                        contents.unsupported.entry("key in a database past 15".into()).or_default()
                    }
                    Ok(Encoding::Collection(hash)) if hash.has_expiries => {
                        match hash.read(&mut input) {
                            Err(RdbError::UnknownType(_)) => {
                                contents.left_out_hashes.push((next.db as u8, next.name.clone()));
                                contents.unsupported.entry(EXPIRING_FIELDS.into()).or_default()
                            }
                            read => {
                                let entry = Entry::new(&next.name, read?, next.expiry);
                                entries.extend(keyspace.map(|_| (next.db as u8, entry)));
                                contents.keys.0.entry(ValueType::Hash).or_default()
                            }
                        }
                    }
                    Ok(encoding) => {
                        if keyspace.is_some() {
                            let entry = read_entry(&mut input, encoding, &next, &mut text)?;
                            entries.push((next.db as u8, entry));
                        } else {
                            encoding.skip(&mut input)?;
                        }
                        contents.keys.0.entry(encoding.value_type()).or_default()
                    }
                };
                *count += 1;
                if entries.len() == LOADED_TOGETHER {
                    load(&mut entries);
                }
                next.expiry = Expiry::NEVER;
                next.readiness = Readiness::Undeclared;
                next.is_bitmap = false;
                next.exact_digest = None;
            }
        }
    }
}

#[derive(Default)]
struct NextKey {
    db: u64,
    name: Vec<u8>,
    expiry: Expiry,
    readiness: Readiness,
    is_bitmap: bool,
    exact_digest: Option<Vec<u8>>,
}

fn read_entry(
    input: &mut Input<impl BufRead>,
    encoding: Encoding,
    key: &NextKey,
    scratch: &mut Vec<u8>,
) -> Result<Entry> {
    // Most keys are short strings, and this way each takes one allocation.
    if let Encoding::Text = encoding {
        input.string(scratch)?;
        return Ok(Entry::text(&key.name, scratch, key.expiry));
    }
    let value = match encoding.read(input)? {
        OwnedValue::Filter(stored) => stored.with_readiness(key.readiness).into(),
        OwnedValue::Sketch(_) if let Some(exact) = &key.exact_digest => {
            Box::new(Sketch::decode(exact)?).into()
        }
        value => value,
    };
    Ok(Entry::new(&key.name, value, key.expiry))
}
