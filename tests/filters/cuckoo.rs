use bloomgate::filter::{AddOptions, BloomParams, CuckooParams, Edit, Filter, FilterError};

use crate::Shape::Binary;
use crate::{assert_keeps_both_promises, assert_within_rate, bits_per_item};

fn cuckoo(capacity: u64, rate: f64, seed: u64) -> Filter {
    Filter::cuckoo(CuckooParams { seed, ..CuckooParams::new(capacity, rate) }).unwrap()
}

fn remove(filter: &mut Filter, number: u64) -> bool {
    filter.remove(Binary.digest(filter, number)).unwrap()
}

#[test]
fn it_holds_its_capacity_without_growing() {
    for capacity in (1..200).chain([1000, 5000]) {
        for (seed, rate) in (0..30).zip([0.25, 0.01, 1e-6].into_iter().cycle()) {
            let mut filter = cuckoo(capacity, rate, seed);
            Binary.add(&mut filter, 0..capacity, 0);
            assert_eq!(filter.summary().layers, 1, "capacity {capacity}, seed {seed}");
        }
    }
    for capacity in [100_000, 130_000, 260_000, 3_000_000] {
        for (rate, most_bits) in [(0.01, 13.0), (0.001, 17.5)] {
            let mut filter = cuckoo(capacity, rate, 1);
            Binary.add(&mut filter, 0..capacity, 0);
            assert_eq!(
                (filter.summary().layers, Binary.found(&filter, 0..capacity, 0)),
                (1, capacity)
            );
            assert!(
                bits_per_item(&filter, capacity) <= most_bits,
                "{} bits at {capacity}",
                bits_per_item(&filter, capacity)
            );
            assert_within_rate(
                Binary.false_positives(&filter, 1_000_000, 0),
                1_000_000,
                rate,
                "at capacity",
            );
        }
    }
}

#[test]
fn the_rate_holds_through_growth_to_ten_million() {
    for (capacity, rate, items) in
        [(1024, 0.01, 10_000_000), (4, 0.2, 500_000), (100, 1e-9, 200_000)]
    {
        let mut filter = cuckoo(capacity, rate, 2);
        Binary.add(&mut filter, 0..items, 0);
        assert_keeps_both_promises(&filter, items.min(1_000_000), rate);
    }
}

/// The loose rate and the few distinct items make collisions and repeats common.
#[test]
fn no_sequence_of_adds_deletes_growth_and_compaction_loses_an_item() {
    for seed in 0..40 {
        let counting =
            Filter::bloom(BloomParams { counting: true, seed, ..BloomParams::new(8, 0.25) })
                .unwrap();
        for mut filter in [cuckoo(8, 0.25, seed), counting] {
            let (mut rng, mut held) = (fastrand::Rng::with_seed(seed), Vec::new());
            for step in 0..6000 {
                let is_filling = step / 1500 % 2 == 0;
                if held.is_empty() || rng.f64() < if is_filling { 0.8 } else { 0.25 } {
                    let number = rng.u64(..1500);
                    Binary.add(&mut filter, number..number + 1, 0);
                    held.push(number);
                } else {
                    assert!(
                        remove(&mut filter, held.swap_remove(rng.usize(..held.len()))),
                        "seed {seed}: a delete missed"
                    );
                }
                if step % 211 == 0 {
                    if filter.cuckoo_header().is_some() {
                        filter.apply(Edit::Compact).unwrap();
                    }
                    assert!(
                        held.iter().all(|&number| filter.contains(&number.to_le_bytes())),
                        "seed {seed}: {:?} lost an item",
                        filter.kind()
                    );
                }
            }
        }
    }
}

#[test]
fn compaction_frees_the_tables_that_deletes_have_made_needless() {
    let mut filter = cuckoo(1000, 0.01, 3);
    Binary.add(&mut filter, 0..30_000, 0);
    (0..30_000)
        .filter(|number| number % 50 != 0)
        .for_each(|number| assert!(remove(&mut filter, number)));
    filter.apply(Edit::Compact).unwrap();
    assert_eq!((filter.summary().layers, filter.summary().items), (1, 600));
    (0..30_000).step_by(50).for_each(|number| assert!(remove(&mut filter, number)));
    assert_eq!(Binary.found(&filter, 0..30_000, 0), 0);
}

#[test]
fn a_refused_add_leaves_the_filter_as_it_was() {
    let mut filter =
        Filter::cuckoo(CuckooParams { expansion: 0, ..CuckooParams::new(500, 0.01) }).unwrap();
    let contents = |filter: &Filter| {
        let mut bytes = filter.header();
        filter.read_body(0, usize::MAX, &mut bytes);
        bytes
    };
    let mut refused = 0;
    for number in 0..1000u64 {
        let before = contents(&filter);
        if let Err(error) = filter.insert(&number.to_le_bytes()) {
            assert_eq!((error, contents(&filter)), (FilterError::Full, before));
            assert!(number >= 500);
            refused += 1;
        }
    }
    assert!(refused > 300);
}

#[test]
fn a_hundred_thousand_copies_take_no_room_and_can_each_be_deleted() {
    let mut filter = cuckoo(1000, 0.01, 4);
    let (hot, bytes) = (filter.hasher().digest(b"hot"), filter.bytes());
    (0..2000)
        .try_for_each(|_| filter.add_growing(&[hot; 50], AddOptions::default()).map(drop))
        .unwrap();
    Binary.add(&mut filter, 0..999, 0);
    assert_eq!((filter.summary().layers, filter.count(hot).unwrap()), (1, 100_000));
    assert!(filter.bytes() < bytes + 1000);
    assert!((0..100_000).all(|_| filter.remove(hot).unwrap()));
    assert_eq!((filter.contains(b"hot"), Binary.found(&filter, 0..999, 0)), (false, 999));
}

#[test]
fn steady_churn_at_capacity_does_not_grow_it() {
    let counting =
        Filter::bloom(BloomParams { counting: true, ..BloomParams::new(20_400, 0.01) }).unwrap();
    for mut filter in [cuckoo(20_000, 0.01, 5), counting] {
        Binary.add(&mut filter, 0..20_000, 0);
        for number in 0..500_000 {
            assert!(remove(&mut filter, number));
            Binary.add(&mut filter, number + 20_000..number + 20_001, 0);
        }
        assert_eq!(
            (filter.summary().layers, Binary.found(&filter, 500_000..520_000, 0)),
            (1, 20_000),
            "{:?}",
            filter.kind()
        );
        assert_within_rate(
            Binary.false_positives(&filter, 500_000, 0),
            500_000,
            0.01,
            "after churn",
        );
    }
}

#[test]
fn it_keeps_its_size_under_steady_churn_whether_full_or_grown() {
    for capacity in [10_000, 5000, 100] {
        let mut filter = Filter::cuckoo(CuckooParams::new(capacity, 0.01)).unwrap();
        Binary.add(&mut filter, 0..10_000, 0);
        let layers = filter.summary().layers;
        let bytes = filter.bytes();
        crate::churn(&mut filter, 10_000, 1_000_000);
        let case = format!("{capacity}: {bytes} bytes, then {}", filter.bytes());
        assert_eq!((filter.summary().items, filter.summary().layers), (10_000, layers), "{case}");
        assert!(filter.bytes() < bytes * 3 / 2, "{case}");
    }
}
