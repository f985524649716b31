//! Spells a column's values as an application sends them.

use std::error::Error;

use anyhow::Result;
use tokio_postgres::types::{FromSql, Kind, Type};

use crate::cli::load::batch::Batcher;

pub enum Value<'a> {
    Text(&'a [u8]),
    Integer(i64),
    Uuid(&'a [u8; 16]),
}

/// Floats, decimals, times and booleans have none: `1.50` is `1.5`, and `t` is `True`.
pub fn has_one_spelling(of: &Type) -> bool {
    let texts = [Type::TEXT, Type::VARCHAR, Type::BPCHAR, Type::NAME, Type::BYTEA];
    texts.contains(of)
        || [Type::INT2, Type::INT4, Type::INT8, Type::UUID].contains(of)
        || matches!(of.kind(), Kind::Enum(_))
}

impl<'a> FromSql<'a> for Value<'a> {
    fn from_sql(of: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(match *of {
            Type::INT2 => Self::Integer(i16::from_sql(of, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(of, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(of, raw)?),
            Type::UUID => Self::Uuid(raw.try_into()?),
            _ => Self::Text(raw),
        })
    }

    fn accepts(of: &Type) -> bool {
        has_one_spelling(of)
    }
}

impl Value<'_> {
    pub fn add_to(self, batcher: &mut Batcher) -> Result<()> {
        match self {
            Self::Text(text) => batcher.add(text),
            Self::Integer(number) => batcher.add(itoa::Buffer::new().format(number).as_bytes()),
            Self::Uuid(bytes) => batcher.add(&hyphenated(bytes)),
        }
    }
}

fn hyphenated(uuid: &[u8; 16]) -> [u8; 36] {
    let mut text = *b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    let nibbles = uuid.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    for (digit, nibble) in text.iter_mut().filter(|place| **place == b'x').zip(nibbles) {
        *digit = b"0123456789abcdef"[usize::from(nibble)];
    }
    text
}
