//! The glob patterns that clients give.

use crate::engine::error::{Result, error};
pub use crate::resp::glob::matches;

const MAX_STARRED_BYTES: usize = 1024;

/// Refuses a pattern that could take far longer to match than the text is long.
pub fn checked(pattern: &[u8]) -> Result<&[u8]> {
    if pattern.len() > MAX_STARRED_BYTES && pattern.contains(&b'*') {
        return Err(error("ERR a pattern with a star may be at most 1024 bytes long"));
    }
    Ok(pattern)
}
