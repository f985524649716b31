//! The payloads of `DUMP` and `RESTORE`: a type, a value, the RDB version and a checksum.

use super::input::Input;
use super::output::Output;
use super::value::{measure_filter, read_filter, write_filter};
use super::{MODULE, ModuleType, NEWEST_VERSION, RdbError, Result, STRING, WRITTEN_VERSION, crc64};
use crate::filter::{Filter, FilterError};
use crate::keyspace::{FilterImage, Value};

/// A filter's payload holds its current generation, and is not ready when restored.
pub fn dump(value: Value) -> Result<Vec<u8>> {
    let mut out = Output::default();
    let bytes = match value {
        Value::Text(text) => text.len(),
        Value::Filter(stored) => stored.filter().bytes(),
    };
    out.buffer.try_reserve(bytes + bytes / 1024 + 256).map_err(|_| FilterError::NoMemory(bytes))?;
    match value {
        Value::Text(text) => {
            out.buffer.push(STRING);
            out.string(text)?;
        }
        Value::Filter(stored) => {
            out.buffer.push(MODULE);
            let current = stored.filter().image(false);
            write_filter(
                &mut out,
                FilterImage { ready: false, state: Vec::new(), current, next: None },
            )?;
        }
    }
    let mut payload = out.buffer;
    payload.extend(WRITTEN_VERSION.to_le_bytes());
    payload.extend(crc64(&payload).to_le_bytes());
    Ok(payload)
}

pub enum Restored {
    Text(Vec<u8>),
    Filter(Filter),
}

/// A payload whose checksum and framing are right, not yet read into memory.
pub struct Payload<'a> {
    body: &'a [u8],
    /// The memory that its value will take.
    pub bytes: usize,
    pub is_filter: bool,
}

impl<'a> Payload<'a> {
    pub fn check(payload: &'a [u8]) -> Result<Self> {
        let (checked, checksum) = payload.split_last_chunk().ok_or(RdbError::Checksum)?;
        let (body, version) = checked.split_last_chunk().ok_or(RdbError::Checksum)?;
        if u16::from_le_bytes(*version) > NEWEST_VERSION
            || crc64(checked) != u64::from_le_bytes(*checksum)
        {
            return Err(RdbError::Checksum);
        }
        let mut input = Input::new(body, body.len() as u64);
        let module = module_type(&mut input)?;
        let bytes = match module {
            Some(module) => measure_filter(&mut input, module)?,
            None => input.skip_string()? as usize,
        };
        if input.left() > 0 {
            return Err(RdbError::Malformed("it goes on after its value"));
        }
        Ok(Self { body, bytes, is_filter: module.is_some() })
    }

    pub fn read(self) -> Result<Restored> {
        let mut input = Input::new(self.body, self.body.len() as u64);
        let mut text = Vec::new();
        match module_type(&mut input)? {
            Some(module) => Ok(Restored::Filter(read_filter(&mut input, module)?.into_filter())),
            None => input.string(&mut text).map(|()| Restored::Text(text)),
        }
    }
}

/// `None` for a string.
fn module_type(input: &mut Input<&[u8]>) -> Result<Option<ModuleType>> {
    match input.byte()? {
        STRING => Ok(None),
        MODULE => match ModuleType::from_id(input.length()?) {
            module if module.is_filter() => Ok(Some(module)),
            _ => Err(RdbError::UnknownType(MODULE)),
        },
        other => Err(RdbError::UnknownType(other)),
    }
}
