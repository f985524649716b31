//! Decodes requests where they lie in the read buffer.
//!
//! An argument is a position and a length, so decoding neither copies nor allocates for each one.
//! It resumes at the last whole argument, so a request costs linear time however it trickles in.

use std::ops::Range;

use super::{parse_integer, split_words};

const MAX_INLINE_BYTES: usize = 64 << 10;
const MANY_ARGUMENTS: usize = 8;
const MAX_LENGTH_DIGITS: usize = 20;

/// What one connection may send.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub bulk_bytes: usize,
    pub arguments: usize,
    /// How many requests to decode before any is consumed.
    pub ahead: usize,
}

/// Input that cannot be a request. The connection cannot go on after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArgumentCount,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("a bulk string is longer than its length says")]
    Unterminated,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    start: u32,
    len: u32,
}

/// Some arguments of one request, or of several in a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Args<'a> {
    data: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(self) -> bool {
        self.spans.is_empty()
    }

    /// Panics if there is no such argument: the command table has checked the arity.
    #[inline]
    pub fn at(self, index: usize) -> &'a [u8] {
        let Span { start, len } = self.spans[index];
        &self.data[start as usize..start as usize + len as usize]
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        (index < self.len()).then(|| self.at(index))
    }

    #[inline]
    pub fn range(self, range: Range<usize>) -> Self {
        Self { spans: &self.spans[range], ..self }
    }

    /// The arguments from `index` on, if there are any.
    #[inline]
    pub fn from(self, index: usize) -> Self {
        self.range(index.min(self.len())..self.len())
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + DoubleEndedIterator + Clone {
        (0..self.len()).map(move |index| self.at(index))
    }

    /// Takes the first argument off.
    #[inline]
    pub fn take(&mut self) -> Option<&'a [u8]> {
        let first = self.get(0)?;
        *self = self.from(1);
        Some(first)
    }
}

/// Arguments that outlive the read buffer, as a transaction's do.
#[derive(Clone, Debug, Default)]
pub struct OwnedArgs {
    data: Vec<u8>,
    spans: Vec<Span>,
}

impl OwnedArgs {
    pub fn with_capacity(arguments: usize, bytes: usize) -> Self {
        Self { data: Vec::with_capacity(bytes), spans: Vec::with_capacity(arguments) }
    }

    /// The caller keeps the total under 4 GiB.
    pub fn push(&mut self, argument: &[u8]) {
        self.spans.push(Span { start: self.data.len() as u32, len: argument.len() as u32 });
        self.data.extend_from_slice(argument);
    }

    pub fn clear(&mut self) {
        self.data.clear();
        self.spans.clear();
    }

    pub fn bytes(&self) -> usize {
        self.data.len() + self.spans.len() * size_of::<Span>()
    }

    pub fn args(&self) -> Args<'_> {
        Args { data: &self.data, spans: &self.spans }
    }
}

/// A connection's input: bytes go into [`buffer`](Self::buffer), and whole requests come out.
#[derive(Debug, Default)]
pub struct Requests {
    /// Only ever append to it, and keep it under 4 GiB.
    pub buffer: Vec<u8>,
    spans: Vec<Span>,
    /// For each whole request, where it ends in `spans` and in `buffer`.
    ends: Vec<(u32, u32)>,
    consumed: usize,
    /// The request being decoded starts here in `buffer`, and is decoded up to `position`.
    start: usize,
    position: usize,
    arguments_missing: usize,
    /// An inline request is known not to end before here.
    searched: usize,
}

impl Requests {
    /// How many whole requests wait to be consumed.
    #[inline]
    pub fn ready(&self) -> usize {
        self.ends.len() - self.consumed
    }

    /// The arguments of the waiting requests in `range`, end to end. Each has at least one.
    #[inline]
    pub fn args(&self, range: Range<usize>) -> Args<'_> {
        let boundary = |index: usize| {
            (self.consumed + index).checked_sub(1).map_or(0, |last| self.ends[last].0 as usize)
        };
        Args { data: &self.buffer, spans: &self.spans[boundary(range.start)..boundary(range.end)] }
    }

    /// How many waiting requests from `first` on, up to `most`, have as many arguments as that one
    /// and the same first two. That one must have two.
    #[inline]
    pub fn alike(&self, first: usize, most: usize) -> usize {
        let model = self.args(first..first + 1);
        // The two lie together, and so does the length between them.
        let lead = |spans: &[Span]| {
            &self.buffer[spans[0].start as usize..(spans[1].start + spans[1].len) as usize]
        };
        let is_alike = |index: &usize| {
            let spans = self.args(*index..index + 1).spans;
            spans.len() == model.len()
                && spans[0].len == model.spans[0].len
                && spans[1].len == model.spans[1].len
                && lead(spans) == lead(model.spans)
        };
        1 + (first + 1..first + most).take_while(is_alike).count()
    }

    #[inline]
    pub fn consume(&mut self, requests: usize) {
        self.consumed += requests;
    }

    /// The bytes received and not yet consumed.
    pub fn backlog(&self) -> usize {
        match self.ready() {
            0 => self.buffer.len() - self.start,
            _ => {
                self.buffer.len()
                    - self.consumed.checked_sub(1).map_or(0, |last| self.ends[last].1 as usize)
            }
        }
    }

    /// The memory held.
    pub fn bytes(&self) -> usize {
        self.buffer.capacity() + (self.spans.capacity() + self.ends.capacity()) * size_of::<Span>()
    }

    /// Once all waiting requests are consumed, decodes more. Those before a fault come out first.
    pub fn decode(&mut self, limits: Limits) -> Result<(), ProtocolError> {
        if self.ready() > 0 {
            return Ok(());
        }
        self.discard_consumed();
        while self.ends.len() < limits.ahead {
            match self.decode_one(limits) {
                Ok(true) => {}
                Err(error) if self.ends.is_empty() => return Err(error),
                Ok(false) | Err(_) => break,
            }
        }
        Ok(())
    }

    fn discard_consumed(&mut self) {
        if let Some(&(spans, _)) = self.ends.last() {
            self.spans.drain(..spans as usize);
        }
        self.ends.clear();
        self.consumed = 0;
        // Moving the rest only once it is the smaller half keeps the total cost linear.
        let done = self.start;
        if done > 0 && done >= self.buffer.len() / 2 {
            self.buffer.drain(..done);
            self.spans.iter_mut().for_each(|span| span.start -= done as u32);
            self.position -= done;
            self.searched = self.searched.saturating_sub(done);
            self.start = 0;
        }
    }

    /// Returns whether it got to the end of a request, which may be an empty one.
    #[inline]
    fn decode_one(&mut self, limits: Limits) -> Result<bool, ProtocolError> {
        if self.arguments_missing == 0 {
            match self.buffer.get(self.position) {
                None => return Ok(false),
                Some(b'*') => {}
                Some(_) => return self.decode_inline(),
            }
            let Some((count, next)) =
                length(&self.buffer, self.position + 1, ProtocolError::ArgumentCount)?
            else {
                return Ok(false);
            };
            if count > limits.arguments as i64 {
                return Err(ProtocolError::ArgumentCount);
            }
            self.position = next;
            if count <= 0 {
                self.start = next;
                return Ok(true);
            }
            self.arguments_missing = count as usize;
        }
        let data = self.buffer.as_slice();
        let mut position = self.position;
        let mut missing = self.arguments_missing;
        // Each guess that the lengths repeat is made after twice as many arguments as the last.
        let mut guess_at = missing.saturating_sub(2);
        let mut pause = 1;
        let outcome = loop {
            if missing <= guess_at && missing > MANY_ARGUMENTS {
                let alike = alike_bulks(data, position, missing - 1, limits.bulk_bytes);
                if let Some((first, step, count)) = alike {
                    let nth = |n| Span { start: first.start + (n * step) as u32, ..first };
                    self.spans.extend((0..count).map(nth));
                    position += count * step;
                    missing -= count;
                }
                pause *= 2;
                guess_at = missing.saturating_sub(pause);
            }
            match bulk(data, position, limits.bulk_bytes) {
                Ok(Some(span)) => {
                    self.spans.push(span);
                    position = span.start as usize + span.len as usize + 2;
                    missing -= 1;
                    if missing == 0 {
                        break Ok(true);
                    }
                }
                other => break other.map(|_| false),
            }
        };
        self.position = position;
        self.arguments_missing = missing;
        if missing == 0 {
            self.finish_request();
        }
        outcome
    }

    #[inline]
    fn finish_request(&mut self) {
        self.start = self.position;
        self.ends.push((self.spans.len() as u32, self.position as u32));
    }

    fn decode_inline(&mut self) -> Result<bool, ProtocolError> {
        let from = self.searched.max(self.position);
        let end = memchr::memchr(b'\n', &self.buffer[from..]).map(|at| from + at);
        self.searched = end.unwrap_or(self.buffer.len());
        if self.searched - self.position > MAX_INLINE_BYTES {
            return Err(ProtocolError::InlineTooLong);
        }
        let Some(end) = end else { return Ok(false) };
        let words =
            split_words(&self.buffer[self.position..end]).ok_or(ProtocolError::UnbalancedQuotes)?;
        // Unquoted, the words are no longer than their line, so they can take its place.
        let mut start = self.position;
        for word in &words {
            self.buffer[start..start + word.len()].copy_from_slice(word);
            self.spans.push(Span { start: start as u32, len: word.len() as u32 });
            start += word.len();
        }
        self.start = end + 1;
        self.position = end + 1;
        if !words.is_empty() {
            self.finish_request();
        }
        Ok(true)
    }
}

#[inline(always)]
fn bulk(data: &[u8], at: usize, most: usize) -> Result<Option<Span>, ProtocolError> {
    match data.get(at) {
        None => return Ok(None),
        Some(b'$') => {}
        Some(&other) => return Err(ProtocolError::NotBulk(other)),
    }
    let Some((len, start)) = length(data, at + 1, ProtocolError::BulkLength)? else {
        return Ok(None);
    };
    if len as u64 > most as u64 {
        return Err(ProtocolError::BulkLength);
    }
    let end = start + len as usize;
    match data.get(end..end + 2) {
        None => Ok(None),
        Some(b"\r\n") => Ok(Some(Span { start: start as u32, len: len as u32 })),
        Some(_) => Err(ProtocolError::Unterminated),
    }
}

/// The bulk string at `at`, its size on the wire, and how many in a row, up to `most`, are followed
/// by another of that length.
///
/// Items mostly have one length. Assuming so lets the processor go on to the next without waiting
/// for this one's digits, which is three times as fast.
#[inline(always)]
fn alike_bulks(
    data: &[u8],
    at: usize,
    most: usize,
    most_bytes: usize,
) -> Option<(Span, usize, usize)> {
    let first = bulk(data, at, most_bytes).ok()??;
    let header = first.start as usize - at;
    let step = (first.start + first.len) as usize + 2 - at;
    // A joint is the line end after one string and the length before the next.
    let mask = u64::MAX >> (8 * 6usize.checked_sub(header)?);
    let joint = |at: usize| Some(u64::from_le_bytes(*data.get(at..)?.first_chunk()?) & mask);
    let model = (joint(at)? << 16 | u64::from(u16::from_le_bytes(*b"\r\n"))) & mask;
    let count = (1..most + 1).take_while(|n| joint(at + n * step - 2) == Some(model)).count();
    Some((first, step, count))
}

/// The number on the line at `at`, and where the next line starts.
#[inline(always)]
fn length(
    data: &[u8],
    at: usize,
    error: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    match data[at..] {
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((i64::from((tens - b'0') * 10 + (ones - b'0')), at + 4)))
        }
        [ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((i64::from(ones - b'0'), at + 3))),
        _ => long_length(data, at, error),
    }
}

fn long_length(
    data: &[u8],
    at: usize,
    error: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let line = &data[at..data.len().min(at + MAX_LENGTH_DIGITS + 2)];
    match line.windows(2).position(|pair| pair == b"\r\n") {
        Some(digits) => Ok(Some((parse_integer(&line[..digits]).ok_or(error)?, at + digits + 2))),
        None if line.len() == MAX_LENGTH_DIGITS + 2 => Err(error),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { bulk_bytes: 200, arguments: 60, ahead: 3 };

    fn decode_in_pieces(input: &[u8], piece: usize) -> (Vec<Vec<Vec<u8>>>, Option<ProtocolError>) {
        let mut requests = Requests::default();
        let mut decoded = Vec::new();
        for piece in input.chunks(piece) {
            requests.buffer.extend_from_slice(piece);
            loop {
                if let Err(error) = requests.decode(LIMITS) {
                    return (decoded, Some(error));
                }
                if requests.ready() == 0 {
                    break;
                }
                decoded.push(requests.args(0..1).iter().map(<[u8]>::to_vec).collect());
                requests.consume(1);
            }
        }
        (decoded, None)
    }

    #[test]
    fn requests_decode_the_same_however_they_are_cut() {
        let long = vec![b'x'; 123];
        let input = [
            &b"*2\r\n$4\r\nECHO\r\n$0\r\n\r\n*0\r\n\r\nGET \"a b\"\r\nPING\n*-1\r\n*1\r\n$123\r\n"
                [..],
            &long,
            b"\r\n",
        ]
        .concat()
        .repeat(3);
        let once = [
            vec![b"ECHO".to_vec(), vec![]],
            vec![b"GET".to_vec(), b"a b".to_vec()],
            vec![b"PING".to_vec()],
            vec![long],
        ];
        let expected: Vec<_> = once.iter().cycle().take(12).cloned().collect();
        for piece in 1..=input.len() {
            assert_eq!(
                decode_in_pieces(&input, piece),
                (expected.clone(), None),
                "pieces of {piece}"
            );
        }
    }

    #[test]
    fn runs_of_one_length_decode_as_any_others_and_hide_no_fault() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut words = Vec::new();
            let mut input = Vec::new();
            let mut joints = Vec::new();
            for _ in 0..4 {
                let len = [0, 1, 9, 10, 99, 100, 200][rng.usize(..7)];
                let times = rng.usize(1..16);
                let mut word = || (0..len).map(|_| b"$1\r\n"[rng.usize(..4)]).collect::<Vec<_>>();
                words.extend((0..times).map(|_| word()));
            }
            input.extend(format!("*{}\r\n", words.len()).bytes());
            for word in &words {
                input.extend(format!("${}\r\n", word.len()).bytes().chain(word.iter().copied()));
                joints.push(input.len());
                input.extend(b"\r\n");
            }
            let piece = rng.usize(1..2000);
            let twice = decode_in_pieces(&input.repeat(2), piece);
            assert_eq!(twice, (vec![words.clone(), words], None), "pieces of {piece}");
            input[joints[rng.usize(..joints.len())] + rng.usize(..2)] = b'x';
            assert_eq!(
                decode_in_pieces(&input, piece),
                (vec![], Some(ProtocolError::Unterminated))
            );
        }
    }

    #[test]
    fn a_fault_is_reported_after_the_requests_before_it() {
        for (input, error) in [
            (&b"*61\r\n"[..], ProtocolError::ArgumentCount),
            (b"*99999999999999999999999999", ProtocolError::ArgumentCount),
            (b"*1\r\n$201\r\n", ProtocolError::BulkLength),
            (b"*1\r\n$-1\r\n", ProtocolError::BulkLength),
            (b"*1\r\n*1\r\n", ProtocolError::NotBulk(b'*')),
            (b"*1\r\n$1\r\nabc\r\n", ProtocolError::Unterminated),
            (b"GET \"a\r\n", ProtocolError::UnbalancedQuotes),
            (&[b'a'; MAX_INLINE_BYTES + 1], ProtocolError::InlineTooLong),
        ] {
            let input = [b"PING\r\n", input].concat();
            for piece in [1, input.len()] {
                assert_eq!(
                    decode_in_pieces(&input, piece),
                    (vec![vec![b"PING".to_vec()]], Some(error))
                );
            }
        }
    }
}
