//! Which term wrote each stretch of the change stream, so that two servers can compare theirs.

use serde::{Deserialize, Serialize};

use super::decision::Term;

/// A replica that is further behind than this many terms takes a full sync.
const ERAS: usize = 32;

/// Two streams with the same mark hold the same bytes. Of two marks, the greater is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub term: Term,
    pub position: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Era {
    pub term: Term,
    pub start: u64,
}

/// Empty if the data is not exactly that of any position, so that only a full sync can copy it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(pub Vec<Era>);

impl History {
    pub fn begin(&mut self, term: Term, start: u64) {
        // A replica knows its primary's history, also the part that it never got.
        let reached = self.0.iter().take_while(|era| era.start < start).count().max(1);
        self.0.truncate(reached);
        self.0.retain(|era| era.start <= start);
        self.0.drain(..self.0.len().saturating_sub(ERAS - 1));
        self.0.push(Era { term, start });
    }

    /// The mark of a stream that ends at `position`.
    pub fn mark(&self, position: u64) -> Option<Mark> {
        let writer = self.0.iter().rfind(|era| era.start < position);
        let era = writer.or(self.0.first().filter(|first| first.start == position))?;
        Some(Mark { term: era.term, position })
    }

    /// Whether our stream, which ends at `end`, begins with the stream of that mark.
    pub fn holds(&self, mark: Mark, end: u64) -> bool {
        mark.position <= end && self.mark(mark.position) == Some(mark)
    }
}
