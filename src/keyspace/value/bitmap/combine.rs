//! The operators of `BITOP`.

use super::{Bitmap, PAGE_BYTES, page_len};
use crate::filter::FilterError;

/// Which bits a combination of bitmaps has. The numbers are part of the log's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BitOperator {
    And = 0,
    Or = 1,
    Xor = 2,
    Not = 3,
    /// Those of the first that no other has.
    Diff = 4,
    /// Those of the others that the first lacks.
    Diff1 = 5,
    /// Those of the first that some other has.
    AndOr = 6,
    /// Those that exactly one has.
    One = 7,
}

fn merge(into: &mut [u8], from: &[u8], operation: impl Fn(u8, u8) -> u8) {
    into.iter_mut().zip(from).for_each(|(into, &from)| *into = operation(*into, from));
}

impl BitOperator {
    pub(in crate::keyspace) fn decode(number: u64) -> Option<Self> {
        use BitOperator::*;
        [And, Or, Xor, Not, Diff, Diff1, AndOr, One].into_iter().find(|&op| op as u64 == number)
    }

    /// The result is as long as the longest source. The others count as padded with zeros.
    pub(in crate::keyspace) fn combine(self, sources: &[&Bitmap]) -> Result<Bitmap, FilterError> {
        let (first, others) = sources.split_first().ok_or(FilterError::Malformed)?;
        let len = sources.iter().map(|source| source.len).max().unwrap_or(0);
        let mut combined = Bitmap::default();
        for index in 0..len.div_ceil(PAGE_BYTES) {
            combined.append(&self.combine_page(first, others, index, page_len(len, index)))?;
        }
        Ok(combined)
    }

    fn combine_page(self, first: &Bitmap, others: &[&Bitmap], index: usize, len: usize) -> Vec<u8> {
        let has_page = |source: &Bitmap| index < source.pages.len();
        let mut result = if has_page(first) { first.page(index).into_owned() } else { Vec::new() };
        result.resize(len, 0);
        let pages = others
            .iter()
            .map(|other| if has_page(other) { other.page(index) } else { Default::default() });
        let union = || {
            let mut union = vec![0; len];
            pages.clone().for_each(|page| merge(&mut union, &page, |a, b| a | b));
            union
        };
        match self {
            Self::And => {
                for page in pages {
                    result.truncate(page.len());
                    merge(&mut result, &page, |a, b| a & b);
                }
                result.resize(len, 0);
            }
            Self::Or => pages.for_each(|page| merge(&mut result, &page, |a, b| a | b)),
            Self::Xor => pages.for_each(|page| merge(&mut result, &page, |a, b| a ^ b)),
            Self::Not => result.iter_mut().for_each(|byte| *byte = !*byte),
            Self::Diff => merge(&mut result, &union(), |first, others| first & !others),
            Self::Diff1 => merge(&mut result, &union(), |first, others| !first & others),
            Self::AndOr => merge(&mut result, &union(), |first, others| first & others),
            Self::One => {
                let mut repeated = vec![0; len];
                for page in pages {
                    for ((seen, repeated), byte) in result.iter_mut().zip(&mut repeated).zip(&*page)
                    {
                        *repeated |= *seen & byte;
                        *seen |= byte;
                    }
                }
                merge(&mut result, &repeated, |seen, repeated| seen & !repeated);
            }
        }
        result
    }
}
