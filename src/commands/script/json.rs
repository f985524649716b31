//! `cjson.encode` and `cjson.decode`, for scripts that keep JSON in the cache.

use mlua::{Error, Lua, LuaString, Result, Table, Value};
use serde_json::Value as Json;

const MAX_DEPTH: usize = 100;
/// This work is outside Lua, where its limits on time and memory do not reach.
const MAX_BYTES: usize = 16 << 20;

pub fn library(lua: &Lua) -> Result<Table> {
    let library = lua.create_table()?;
    library.set("null", Value::NULL)?;
    library.set(
        "encode",
        lua.create_function(|_, value| Ok(to_json(value, 0, &mut { MAX_BYTES })?.to_string()))?,
    )?;
    let decode = |lua: &Lua, text: LuaString| match &*text.as_bytes() {
        text if text.len() > MAX_BYTES => Err(Error::runtime("the JSON text is too long")),
        text => from_json(lua, serde_json::from_slice(text).map_err(Error::runtime)?),
    };
    library.set("decode", lua.create_function(decode)?)?;
    Ok(library)
}

fn to_json(value: Value, depth: usize, bytes_left: &mut usize) -> Result<Json> {
    let bytes = 8 + value.as_string().map_or(0, |text| text.as_bytes().len());
    *bytes_left = bytes_left
        .checked_sub(bytes)
        .filter(|_| depth < MAX_DEPTH)
        .ok_or_else(|| Error::runtime("the value is too large or too deep for JSON"))?;
    Ok(match value {
        Value::Nil | Value::LightUserData(_) => Json::Null,
        Value::Boolean(value) => value.into(),
        Value::Integer(number) => number.into(),
        Value::Number(number) if number.is_finite() => number.into(),
        Value::String(text) => (&*text.to_str()?).into(),
        Value::Table(table)
            if table.raw_len() > 0 && table.pairs::<Value, Value>().count() == table.raw_len() =>
        {
            Json::Array(
                table
                    .sequence_values()
                    .map(|item| to_json(item?, depth + 1, bytes_left))
                    .collect::<Result<_>>()?,
            )
        }
        Value::Table(table) => {
            let field = |pair: Result<(String, Value)>| {
                let (name, value) = pair?;
                *bytes_left = bytes_left.saturating_sub(name.len());
                Ok((name, to_json(value, depth + 1, bytes_left)?))
            };
            Json::Object(table.pairs().map(field).collect::<Result<_>>()?)
        }
        other => {
            return Err(Error::runtime(format_args!(
                "a {} cannot be written as JSON",
                other.type_name()
            )));
        }
    })
}

fn from_json(lua: &Lua, json: Json) -> Result<Value> {
    Ok(match json {
        Json::Null => Value::NULL,
        Json::Bool(value) => Value::Boolean(value),
        Json::Number(number) => Value::Number(number.as_f64().unwrap_or_default()),
        Json::String(text) => Value::String(lua.create_string(text)?),
        Json::Array(items) => {
            let table = lua.create_table()?;
            items.into_iter().try_for_each(|item| table.raw_push(from_json(lua, item)?))?;
            Value::Table(table)
        }
        Json::Object(fields) => {
            let table = lua.create_table()?;
            fields
                .into_iter()
                .try_for_each(|(name, value)| table.raw_set(name, from_json(lua, value)?))?;
            Value::Table(table)
        }
    })
}
