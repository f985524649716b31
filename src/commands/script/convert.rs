//! Replies as Lua values and back, by Redis's rules.

use mlua::{Lua, Table, Value};
use redis_protocol::{resp2, resp3};

use crate::engine::error::{Result, error};
use crate::resp::Reply;

const MAX_DEPTH: usize = 128;

fn single(lua: &Lua, field: &str, value: impl mlua::IntoLua) -> mlua::Result<Value> {
    lua.create_table_from([(field, value)]).map(Value::Table)
}

pub fn error_table(lua: &Lua, text: &str) -> mlua::Result<Value> {
    single(lua, "err", text)
}

pub fn to_lua(lua: &Lua, reply: &[u8], resp3: bool) -> mlua::Result<Value> {
    // What most filter commands answer.
    if let [b':', digit @ b'0'..=b'9', b'\r', b'\n'] = reply {
        return Ok(Value::Number((digit - b'0').into()));
    }
    let value = if resp3 {
        resp3::decode::complete::decode(reply)
            .ok()
            .flatten()
            .map(|(frame, _)| from_resp3(lua, frame))
    } else {
        resp2::decode::decode(reply).ok().flatten().map(|(frame, _)| from_resp2(lua, frame))
    };
    value.unwrap_or_else(|| error_table(lua, "ERR the reply is too large for a script"))
}

fn sequence(
    lua: &Lua,
    values: impl ExactSizeIterator<Item = mlua::Result<Value>>,
) -> mlua::Result<Value> {
    let table = lua.create_table_with_capacity(values.len(), 0)?;
    (1..).zip(values).try_for_each(|(index, value)| table.raw_seti(index, value?))?;
    Ok(Value::Table(table))
}

fn from_resp2(lua: &Lua, frame: resp2::types::OwnedFrame) -> mlua::Result<Value> {
    use resp2::types::OwnedFrame::*;
    match frame {
        Integer(number) => Ok(Value::Number(number as f64)),
        BulkString(text) => lua.create_string(text).map(Value::String),
        SimpleString(text) => single(lua, "ok", lua.create_string(text)?),
        Error(text) => error_table(lua, &text),
        Array(frames) => sequence(lua, frames.into_iter().map(|frame| from_resp2(lua, frame))),
        Null => Ok(Value::Boolean(false)),
    }
}

fn from_resp3(lua: &Lua, frame: resp3::types::OwnedFrame) -> mlua::Result<Value> {
    use resp3::types::OwnedFrame::*;
    match frame {
        Number { data, .. } => Ok(Value::Number(data as f64)),
        BlobString { data, .. } | VerbatimString { data, .. } => {
            lua.create_string(data).map(Value::String)
        }
        SimpleString { data, .. } => single(lua, "ok", lua.create_string(data)?),
        SimpleError { data, .. } => error_table(lua, &data),
        Boolean { data, .. } => Ok(Value::Boolean(data)),
        Double { data, .. } => single(lua, "double", data),
        Array { data, .. } => sequence(lua, data.into_iter().map(|frame| from_resp3(lua, frame))),
        Set { data, .. } => sequence(lua, data.into_iter().map(|frame| from_resp3(lua, frame))),
        Map { data, .. } => {
            let map = lua.create_table()?;
            for (name, value) in data {
                // A name that is a status would be a table, under which no script could find it.
                let name = if let SimpleString { data, .. } = name {
                    BlobString { data, attributes: None }
                } else {
                    name
                };
                map.raw_set(from_resp3(lua, name)?, from_resp3(lua, value)?)?;
            }
            single(lua, "map", map)
        }
        _ => Ok(Value::Nil),
    }
}

/// The text of a table such as `redis.error_reply` makes.
pub fn text_field(table: &Table, field: &str) -> Option<String> {
    table.raw_get::<Value>(field).ok()?.as_string().map(|text| text.to_string_lossy())
}

pub struct ReplyWriter<'a> {
    pub reply: &'a mut Reply,
    /// Whether the script asked for RESP3.
    pub resp3: bool,
    /// Tables can share their parts, and so stand for far more than they take.
    pub values_left: usize,
}

impl ReplyWriter<'_> {
    pub fn write(&mut self, value: Value, depth: usize) -> Result {
        self.values_left =
            self.values_left.checked_sub(1).ok_or("ERR the script's reply has too many values")?;
        match value {
            _ if self.reply.overflowed => return Err(error("ERR the script's reply is too large")),
            Value::Integer(number) => self.reply.integer(number),
            Value::Number(number) => self.reply.integer(number as i64),
            Value::String(text) => self.reply.bulk(text.as_bytes()),
            Value::Boolean(value) if self.resp3 => self.reply.boolean(value),
            Value::Boolean(true) => self.reply.integer(1),
            Value::Table(_) if depth == MAX_DEPTH => {
                return Err(error("ERR the script's reply is nested too deeply"));
            }
            Value::Table(table) => self.write_table(&table, depth + 1)?,
            _ => self.reply.null(),
        }
        Ok(())
    }

    fn write_table(&mut self, table: &Table, depth: usize) -> Result {
        let field = |name| table.raw_get::<Value>(name).unwrap_or(Value::Nil);
        let entries = |table: Table| table.pairs::<Value, Value>().flatten().collect::<Vec<_>>();
        if let Some(text) = text_field(table, "err") {
            self.reply.error(text.trim_start_matches('-'));
        } else if let Some(text) = text_field(table, "ok") {
            self.reply.status(text);
        } else if let number @ (Value::Number(_) | Value::Integer(_)) = field("double") {
            self.reply.double(
                number.as_f64().or(number.as_i64().map(|number| number as f64)).unwrap_or_default(),
            );
        } else if let Value::Table(map) = field("map") {
            let entries = entries(map);
            self.reply.map(entries.len());
            entries
                .into_iter()
                .flat_map(<[Value; 2]>::from)
                .try_for_each(|value| self.write(value, depth))?;
        } else if let Value::Table(set) = field("set") {
            let entries = entries(set);
            self.reply.set(entries.len());
            entries.into_iter().try_for_each(|(member, _)| self.write(member, depth))?;
        } else {
            let start = self.reply.buffer.len();
            let mut len = 0;
            for value in table.sequence_values::<Value>().map_while(std::result::Result::ok) {
                self.write(value, depth)?;
                len += 1;
            }
            self.reply.insert_at(start, |reply| reply.array(len));
        }
        Ok(())
    }
}
