//! What a connection holds between `MULTI` or `WATCH` and `EXEC`.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::context::Context;
use super::error::{Error, error};
use super::table::{Flags, Handler, Row};
use crate::resp::{Args, OwnedArgs};

#[derive(Default)]
pub struct Queue {
    args: OwnedArgs,
    /// Requests that can run as one batch are kept together: a row, a width and a count.
    runs: Vec<(&'static Row, usize, usize)>,
    len: usize,
    spoiled: bool,
}

impl Queue {
    pub fn with_room() -> Self {
        Self { args: OwnedArgs::with_capacity(32, 512), ..Self::default() }
    }

    pub fn commands(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.args.bytes() + self.runs.len() * size_of::<(&Row, usize, usize)>()
    }

    /// Those of all its commands.
    pub fn flags(&self) -> Flags {
        self.runs.iter().fold(Flags::empty(), |flags, (row, ..)| flags | row.flags)
    }

    pub fn is_spoiled(&self) -> bool {
        self.spoiled
    }

    pub fn spoil(&mut self) {
        self.spoiled = true;
    }

    fn push(&mut self, row: &'static Row, args: Args) {
        let queued = self.args.args();
        match self.runs.last_mut() {
            Some((last, width, count))
                if matches!(row.run, Handler::Many(_))
                    && (last.index, *width) == (row.index, args.len())
                    && queued.at(queued.len() - *width + 1) == args.at(1) =>
            {
                *count += 1;
            }
            _ => self.runs.push((row, args.len(), 1)),
        }
        args.iter().for_each(|arg| self.args.push(arg));
        self.len += 1;
    }

    pub fn runs(&self) -> impl Iterator<Item = (&'static Row, Args<'_>, usize)> + Clone {
        self.runs.iter().scan(0, |end, &(row, width, count)| {
            *end += width * count;
            Some((row, self.args.args().range(*end - width * count..*end), count))
        })
    }
}

#[derive(Default)]
pub struct Watch {
    pub changed: Option<Arc<AtomicBool>>,
    /// Each with whether it existed, since a key can expire without anyone writing it.
    pub keys: Vec<(u8, Vec<u8>, bool)>,
    pub bytes: usize,
}

impl Context<'_> {
    pub fn enqueue(&mut self, row: &'static Row, args: Args) {
        let limit = self.session.input_limit();
        let Some(queue) = &mut self.session.queue else { return };
        if queue.bytes() + args.iter().map(<[u8]>::len).sum::<usize>() > limit {
            queue.spoil();
            return self.reply_errors(
                &error("ERR the transaction is larger than client-query-buffer-limit"),
                1,
            );
        }
        queue.push(row, args);
        self.reply.buffer.extend_from_slice(b"+QUEUED\r\n");
    }

    pub fn abort_transaction(&mut self, cause: &Error) {
        self.session.queue = None;
        self.session.watch = Watch::default();
        self.reply_errors(&aborted(cause), 1);
    }
}

pub fn aborted(cause: &Error) -> Error {
    format!("EXECABORT Transaction discarded because of: {cause}").into()
}
