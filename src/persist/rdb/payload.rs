//! The payloads of `DUMP` and `RESTORE`: a type, a value, the RDB version and a checksum.

use super::input::Input;
use super::output::Output;
use super::value::{Encoding, dump_value};
use super::{BITMAP_NOTE, LACKS_ITEMS_NOTE, RdbError, Result, WRITTEN_VERSION, crc64, is_readable};
use crate::keyspace::{OwnedValue, Readiness, Value};

pub fn dump(value: Value) -> Result<Vec<u8>> {
    let mut out = Output::default();
    dump_value(&mut out, value)?;
    let mut payload = out.buffer;
    if matches!(value, Value::Filter(stored) if stored.lacks_items()) {
        payload.extend(LACKS_ITEMS_NOTE);
    }
    if let Value::Bitmap(_) = value {
        payload.extend(BITMAP_NOTE);
    }
    payload.extend(WRITTEN_VERSION.to_le_bytes());
    payload.extend(crc64(&payload).to_le_bytes());
    Ok(payload)
}

/// A payload whose checksum and framing are right, not yet read into memory.
pub struct Payload<'a> {
    encoding: Encoding,
    /// What follows the bytes that tell the encoding.
    value: &'a [u8],
    readiness: Readiness,
    /// The memory that its value will take.
    pub bytes: usize,
}

impl<'a> Payload<'a> {
    pub fn check(payload: &'a [u8]) -> Result<Self> {
        let (checked, checksum) = payload.split_last_chunk().ok_or(RdbError::Checksum)?;
        let (body, version) = checked.split_last_chunk().ok_or(RdbError::Checksum)?;
        if !is_readable(u16::from_le_bytes(*version))
            || crc64(checked) != u64::from_le_bytes(*checksum)
        {
            return Err(RdbError::Checksum);
        }
        let mut input = Input::new(body, body.len() as u64);
        let type_byte = input.byte()?;
        let encoding =
            Encoding::identify(&mut input, type_byte)?.or(Err(RdbError::UnknownType(type_byte)))?;
        let value = &body[body.len() - input.left() as usize..];
        let bytes = encoding.measure(&mut input)?;
        let (encoding, readiness) = match (encoding, &body[body.len() - input.left() as usize..]) {
            (_, []) => (encoding, Readiness::Undeclared),
            (Encoding::Text, BITMAP_NOTE) => (Encoding::Bitmap, Readiness::Undeclared),
            (Encoding::Filter(_), LACKS_ITEMS_NOTE) => (encoding, Readiness::LacksItems),
            _ => return Err(RdbError::Malformed("it goes on after its value")),
        };
        Ok(Self { encoding, value, readiness, bytes })
    }

    pub fn read(self) -> Result<OwnedValue> {
        Ok(match self.encoding.read(&mut Input::new(self.value, self.value.len() as u64))? {
            OwnedValue::Filter(stored) => stored.with_readiness(self.readiness).into(),
            other => other,
        })
    }
}
