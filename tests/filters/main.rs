//! The filters as a library: their error rates, their memory, and that they lose nothing.

mod bloom;
mod counting;
mod cuckoo;
mod format;
mod window;

use std::ops::Range;

use bloomgate::filter::{AddOptions, BATCH, Digest, Filter};

/// The kinds of item that weak hashing would treat differently.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Binary,
    Sequential,
    Uuid,
    Url,
}

impl Shape {
    fn digest(self, filter: &Filter, number: u64) -> Digest {
        let hasher = filter.hasher();
        match self {
            Self::Binary => hasher.digest(&number.to_le_bytes()),
            Self::Sequential => hasher.digest(itoa::Buffer::new().format(number).as_bytes()),
            Self::Uuid => {
                let hex = format!("{:032x}", fastrand::Rng::with_seed(number).u128(..));
                hasher.digest(
                    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]]
                        .join("-")
                        .as_bytes(),
                )
            }
            Self::Url => hasher.digest(
                format!("https://example.com/{:/<250}?page={number}&{:x<30}", "articles", "")
                    .as_bytes(),
            ),
        }
    }

    fn digests(self, filter: &Filter, numbers: Range<u64>) -> Vec<Digest> {
        numbers.map(|number| self.digest(filter, number)).collect()
    }

    fn add(self, filter: &mut Filter, numbers: Range<u64>, now: u64) {
        for first in numbers.clone().step_by(BATCH) {
            let digests = self.digests(filter, first..numbers.end.min(first + BATCH as u64));
            filter.add_growing(&digests, AddOptions { now, only_new: false }).unwrap();
        }
    }

    fn found(self, filter: &Filter, numbers: Range<u64>, now: u64) -> u64 {
        let in_batch = |first: u64| {
            filter
                .check(&self.digests(filter, first..numbers.end.min(first + BATCH as u64)), now)
                .count_ones()
        };
        numbers.clone().step_by(BATCH).map(in_batch).map(u64::from).sum()
    }

    /// Of so many items that no test adds.
    fn false_positives(self, filter: &Filter, probes: u64, now: u64) -> u64 {
        self.found(filter, 1 << 40..(1 << 40) + probes, now)
    }
}

/// Allows for the chance in counting alone: a filter whose true rate is `rate` passes at three
/// standard deviations.
#[track_caller]
fn assert_within_rate(false_positives: u64, probes: u64, rate: f64, case: &str) {
    let expected = probes as f64 * rate;
    assert!(
        false_positives as f64 <= expected + 3.0 * expected.sqrt(),
        "{case}: {false_positives} of {probes} at a rate of {rate}"
    );
}

/// For a filter that has the first `items` of [`Shape::Binary`].
#[track_caller]
fn assert_keeps_both_promises(filter: &Filter, items: u64, rate: f64) {
    assert_eq!(Shape::Binary.found(filter, 0..items, 0), items);
    let (probes, case) = (1_000_000, format!("{:?}", filter.summary()));
    assert_within_rate(Shape::Binary.false_positives(filter, probes, 0), probes, rate, &case);
}

/// Replaces an item with a new one, `pairs` times, in a filter that has the first `items` of
/// [`Shape::Binary`]. The oldest tenth stay, and the others go in random order.
fn churn(filter: &mut Filter, items: u64, pairs: u64) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut held = Shape::Binary.digests(filter, 0..items);
    for number in items..items + pairs {
        let new = Shape::Binary.digest(filter, number);
        let at = rng.usize(held.len() / 10..held.len());
        let old = std::mem::replace(&mut held[at], new);
        assert!(filter.remove(old).unwrap(), "an item was absent after {number} adds");
        filter.add_growing(&[new], AddOptions::default()).unwrap();
    }
    assert!(held.iter().all(|&digest| filter.check(&[digest], 0) == 1));
}

fn bits_per_item(filter: &Filter, items: u64) -> f64 {
    filter.bytes() as f64 * 8.0 / items as f64
}
