//! How each type of value is encoded, for snapshots and payloads alike.

use std::io::{self, BufRead};

use super::collection::{CollectionEncoding, HASH, SET, write_collection};
use super::filter::{measure_filter, read_filter, write_filter};
use super::input::Input;
use super::output::Output;
use super::sketch::{measure_sketch, read_sketch, write_sketch};
use super::{MODULE, ModuleType, Result, STRING, foreign};
use crate::filter::FilterError;
use crate::keyspace::{
    FilterImage, Kind, OwnedValue, Readiness, Text, Value, ValueImage, ValueType,
};

/// The byte that stands before a key, or first in a payload.
pub fn type_byte(image: &ValueImage) -> u8 {
    match image {
        ValueImage::Filter(_) | ValueImage::Sketch(_) => MODULE,
        ValueImage::Bitmap(_) | ValueImage::Text(_) => STRING,
        ValueImage::Hash(_) => HASH,
        ValueImage::Set(_) => SET,
    }
}

pub fn write_value(out: &mut Output, image: ValueImage) -> io::Result<()> {
    match image {
        ValueImage::Filter(image) => write_filter(out, *image),
        ValueImage::Bitmap(bitmap) => out.bitmap(bitmap),
        ValueImage::Sketch(image) => write_sketch(out, *image),
        ValueImage::Text(text) => out.string(&text),
        ValueImage::Hash(image) | ValueImage::Set(image) => write_collection(out, image),
    }
}

/// Writes a payload's type byte and value. Of a filter that is its current generation alone.
pub fn dump_value(out: &mut Output, value: Value) -> Result<()> {
    let mut begin = |type_byte: u8, bytes: usize| {
        let with_framing = bytes + bytes / 1024 + 256;
        out.buffer.try_reserve(with_framing).map_err(|_| FilterError::NoMemory(bytes))?;
        out.buffer.push(type_byte);
        Ok::<_, FilterError>(())
    };
    match value {
        Value::Filter(stored) => {
            begin(MODULE, stored.filter().bytes())?;
            let current = stored.filter().image(false);
            write_filter(
                out,
                FilterImage {
                    readiness: Readiness::Undeclared,
                    state: Vec::new(),
                    current,
                    next: None,
                },
            )?
        }
        Value::Bitmap(bitmap) => {
            begin(STRING, bitmap.size())?;
            out.bitmap(bitmap.clone())?
        }
        Value::Hash(holder) | Value::Set(holder) => {
            let contents = holder.contents();
            begin(if contents.kind() == Kind::Hash { HASH } else { SET }, contents.bytes())?;
            write_collection(out, contents.image())?
        }
        Value::Sketch(sketch) => {
            begin(MODULE, sketch.bytes())?;
            write_sketch(out, sketch.image(false))?
        }
        Value::Text(text) => {
            begin(STRING, text.len())?;
            out.string(text)?
        }
    }
    Ok(())
}

/// An encoding that we can read. A type may have several.
#[derive(Clone, Copy)]
pub enum Encoding {
    Filter(ModuleType),
    /// A string that a note marks.
    Bitmap,
    Sketch(ModuleType),
    Text,
    Collection(CollectionEncoding),
}

/// An encoding of a type that we do not have.
#[derive(Clone, Copy)]
pub enum Foreign {
    Module(ModuleType),
    BuiltIn(u8),
}

impl Encoding {
    /// Reads as much of a value as tells its encoding.
    pub fn identify(
        input: &mut Input<impl BufRead>,
        type_byte: u8,
    ) -> Result<Result<Self, Foreign>> {
        Ok(match type_byte {
            STRING => Ok(Self::Text),
            MODULE => match ModuleType::from_id(input.length()?) {
                module if module.is_filter() => Ok(Self::Filter(module)),
                module if module.is_sketch() => Ok(Self::Sketch(module)),
                module => Err(Foreign::Module(module)),
            },
            other => {
                CollectionEncoding::of(other).map(Self::Collection).ok_or(Foreign::BuiltIn(other))
            }
        })
    }

    pub fn value_type(self) -> ValueType {
        match self {
            Self::Filter(_) => ValueType::Filter,
            Self::Bitmap => ValueType::Bitmap,
            Self::Sketch(_) => ValueType::Sketch,
            Self::Text => ValueType::Text,
            Self::Collection(encoding) if encoding.kind == Kind::Hash => ValueType::Hash,
            Self::Collection(_) => ValueType::Set,
        }
    }

    pub fn read(self, input: &mut Input<impl BufRead>) -> Result<OwnedValue> {
        match self {
            Self::Filter(module) => Ok(read_filter(input, module)?.into()),
            Self::Bitmap => Ok(input.bitmap()?.into()),
            Self::Collection(encoding) => Ok(encoding.read(input)?.into()),
            Self::Sketch(module) => Ok(Box::new(read_sketch(input, module)?).into()),
            Self::Text => {
                let mut text = Vec::new();
                input.string(&mut text)?;
                Ok(Text::from(text).into())
            }
        }
    }

    pub fn skip(self, input: &mut Input<impl BufRead>) -> Result<()> {
        match self {
            Self::Filter(_) | Self::Sketch(_) => input.skip_fields().map(drop),
            Self::Collection(encoding) => encoding.skip(input).map(drop),
            Self::Bitmap | Self::Text => input.skip_string().map(drop),
        }
    }

    /// Skips a client's value, and returns the memory that reading it would take.
    pub fn measure(self, input: &mut Input<impl BufRead>) -> Result<usize> {
        match self {
            Self::Filter(module) => measure_filter(input, module),
            Self::Sketch(module) => measure_sketch(input, module),
            Self::Collection(encoding) => encoding.skip(input),
            Self::Bitmap | Self::Text => Ok(input.skip_string()? as usize),
        }
    }
}

impl Foreign {
    /// Skips the value and returns the name of its type.
    pub fn skip(self, input: &mut Input<impl BufRead>) -> Result<String> {
        match self {
            Self::Module(module) => {
                input.skip_fields()?;
                Ok(String::from_utf8_lossy(&module.name).into())
            }
            Self::BuiltIn(type_byte) => Ok(foreign::skip(input, type_byte)?.into()),
        }
    }
}
