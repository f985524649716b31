//! A script's optional first line, such as `#!lua flags=no-writes,allow-oom`.

use crate::engine::error::{Result, echo};

#[derive(Clone, Copy, Default)]
pub struct Header {
    pub no_writes: bool,
    pub allow_oom: bool,
}

impl Header {
    /// Also returns the Lua code, which keeps the line break so that its lines keep their numbers.
    pub fn split(source: &[u8]) -> Result<(Option<Self>, &[u8])> {
        if !source.starts_with(b"#!") {
            return Ok((None, source));
        }
        let (line, code) =
            source.split_at(memchr::memchr(b'\n', source).ok_or("ERR Invalid script shebang")?);
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        if let Some(engine) = words.next().filter(|&engine| engine != b"#!lua") {
            return Err(format!("ERR Unexpected engine in script shebang: {}", echo(engine)).into());
        }
        let mut header = Self::default();
        for option in words {
            let flags = option
                .strip_prefix(b"flags=")
                .ok_or_else(|| format!("ERR Unknown lua shebang option: {}", echo(option)))?;
            for flag in flags.split(|&byte| byte == b',').filter(|_| !flags.is_empty()) {
                match flag {
                    b"no-writes" => header.no_writes = true,
                    b"allow-oom" => header.allow_oom = true,
                    // There is no cluster, and each command knows whether stale data may answer it.
                    b"allow-stale" | b"no-cluster" | b"allow-cross-slot-keys" => {}
                    _ => {
                        return Err(format!(
                            "ERR Unexpected flag in script shebang: {}",
                            echo(flag)
                        )
                        .into());
                    }
                }
            }
        }
        Ok((Some(header), code))
    }
}
