use bloomgate::filter::{BloomParams, Filter};

use crate::Shape::Binary;
use crate::assert_keeps_both_promises;

fn counting(capacity: u64, rate: f64, seed: u64) -> Filter {
    Filter::bloom(BloomParams { counting: true, seed, ..BloomParams::new(capacity, rate) }).unwrap()
}

#[test]
fn it_holds_its_capacity_in_four_times_the_memory_and_keeps_its_rate_through_growth() {
    for (capacity, rate) in [(1000, 0.01), (100_000, 0.01), (100_000, 1e-4)] {
        let mut filter = counting(capacity, rate, 1);
        Binary.add(&mut filter, 0..capacity, 0);
        assert_eq!(filter.summary().layers, 1);
        assert!(
            filter.bytes() as f64
                <= Filter::bloom(BloomParams::new(capacity, rate)).unwrap().bytes() as f64 * 4.2
        );
        Binary.add(&mut filter, capacity..1_000_000, 0);
        assert_keeps_both_promises(&filter, 1_000_000, rate);
    }
}

#[test]
fn a_counter_that_overflowed_never_takes_a_neighbour_with_it() {
    for seed in 0..50 {
        let mut filter = counting(20, 0.1, seed);
        Binary.add(&mut filter, 0..19, 0);
        let hot = filter.hasher().digest(b"hot");
        (0..1000).try_for_each(|_| filter.insert(b"hot").map(drop)).unwrap();
        assert_eq!((filter.summary().layers, filter.count(hot).unwrap()), (1, 15), "seed {seed}");
        assert!((0..1000).all(|_| filter.remove(hot).unwrap()));
        assert_eq!(Binary.found(&filter, 0..19, 0), 19, "seed {seed}");
    }
}

#[test]
fn a_repeat_after_growth_is_counted_where_it_can_be_deleted() {
    let mut filter = counting(100, 1e-6, 1);
    Binary.add(&mut filter, 0..1000, 0);
    Binary.add(&mut filter, 0..1000, 0);
    for digest in Binary.digests(&filter, 0..1000) {
        assert!(
            filter.count(digest).unwrap() >= 2
                && filter.remove(digest).unwrap()
                && filter.remove(digest).unwrap()
        );
    }
    // Only an item all of whose counters stuck could remain.
    assert_eq!((filter.summary().items, Binary.found(&filter, 0..1000, 0)), (0, 0));
}
