//! Gathers items into batches that are ready for the wire.

use anyhow::Result;

use crate::resp::Reply;

/// Enough to make a request's overhead vanish, and few enough not to hold up the guard's checks.
const BATCH_ITEMS: usize = 4_096;
const BATCH_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Batch {
    /// The trailing arguments of a request, in RESP.
    pub encoded: Vec<u8>,
    pub arguments: usize,
    /// The source's items, each of which may have several spellings among the arguments.
    pub items: usize,
}

pub type Deliver<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

pub struct Batcher<'a> {
    encoder: Reply,
    arguments: usize,
    items: usize,
    deliver: Deliver<'a>,
}

impl<'a> Batcher<'a> {
    /// Delivers all that `read` adds.
    pub fn run(deliver: Deliver<'a>, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut batcher = Self { encoder: Reply::default(), arguments: 0, items: 0, deliver };
        read(&mut batcher)?;
        batcher.flush()
    }

    /// Adds the item as it is and, if it has spaces around it, without them.
    #[inline]
    pub fn add(&mut self, item: &[u8]) -> Result<()> {
        self.items += 1;
        let trimmed = trim(item);
        if trimmed.len() < item.len() {
            self.add_spelling(trimmed)?;
        }
        self.add_spelling(item)
    }

    /// Adds what else an item may have meant.
    #[inline]
    pub fn add_spelling(&mut self, spelling: &[u8]) -> Result<()> {
        self.encoder.bulk(spelling);
        self.arguments += 1;
        if self.arguments == BATCH_ITEMS || self.encoder.buffer.len() >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        anyhow::ensure!(!self.encoder.overflowed, "out of memory");
        if self.arguments == 0 {
            return Ok(());
        }
        let next = Vec::with_capacity(self.encoder.buffer.capacity().min(2 * BATCH_BYTES));
        (self.deliver)(Batch {
            encoded: std::mem::replace(&mut self.encoder.buffer, next),
            arguments: std::mem::take(&mut self.arguments),
            items: std::mem::take(&mut self.items),
        })
    }
}

/// Strips what cannot be seen: spaces of any kind, control characters and byte-order marks.
#[inline]
pub fn trim(value: &[u8]) -> &[u8] {
    match value {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => value,
        _ => match str::from_utf8(value) {
            Ok(text) => text.trim_matches(is_invisible).as_bytes(),
            Err(_) => value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value).trim_ascii(),
        },
    }
}

fn is_invisible(character: char) -> bool {
    character.is_whitespace()
        || character.is_control()
        || matches!(character, '\u{feff}' | '\u{200b}')
}
