//! Error replies. Their texts are Redis's wherever Redis has the same error.

use std::borrow::Cow;

use crate::failover::Cause;
use crate::filter::FilterError;
use crate::keyspace::WriteError;

/// The whole text of an error reply, its code included.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub Cow<'static, str>);

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

pub const fn error(text: &'static str) -> Error {
    Error(Cow::Borrowed(text))
}

pub const TOO_MANY_CLIENTS: &str = "ERR max number of clients reached";
pub const SYNTAX: Error = error("ERR syntax error");
pub const WRONG_TYPE: Error =
    error("WRONGTYPE Operation against a key holding the wrong kind of value");
pub const NOT_INTEGER: Error = error("ERR value is not an integer or out of range");
pub const NOT_FOUND: Error = error("ERR not found");
pub const HALF_LOADED: Error =
    error("ERR the filter is half-loaded: send the rest of its chunks with LOADCHUNK, or DEL it");

pub fn wrong_arity(command: &str) -> Error {
    format!("ERR wrong number of arguments for '{command}' command").into()
}

pub fn disk_failure(cause: Option<String>) -> Error {
    format!(
        "MISCONF Writes are refused until the disk takes them again: {}",
        cause.as_deref().unwrap_or("it has just recovered")
    )
    .into()
}

/// A client's word as it may appear in an error reply.
pub fn echo(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&word[..word.len().min(128)])
}

impl From<&'static str> for Error {
    fn from(text: &'static str) -> Self {
        error(text)
    }
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        let code = match cause {
            Cause::ReadOnly => "READONLY",
            Cause::OutOfSync | Cause::KeepsData | Cause::FollowsReplica => "MASTERDOWN",
            Cause::Unrecorded => "MISCONF",
            Cause::NoMajority
            | Cause::NoSource
            | Cause::Copying
            | Cause::Disowned
            | Cause::TooFewReplicas
            | Cause::Changing => "NOREPLICAS",
        };
        format!("{code} {cause}").into()
    }
}

impl From<FilterError> for Error {
    fn from(error: FilterError) -> Self {
        match error {
            FilterError::NoMemory(bytes) => format!("OOM command not allowed: {bytes} bytes are needed, and the system cannot provide them"),
            other => format!("ERR {other}"),
        }
        .into()
    }
}

impl From<WriteError> for Error {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Filter(error) => error.into(),
            WriteError::OverBudget { .. } => format!("OOM command not allowed: {error}").into(),
            WriteError::Inapplicable => format!("ERR {error}").into(),
        }
    }
}

impl From<crate::keyspace::WrongType> for Error {
    fn from(_: crate::keyspace::WrongType) -> Self {
        WRONG_TYPE
    }
}
