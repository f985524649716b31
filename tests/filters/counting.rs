use bloomgate::filter::{BloomParams, Edit, Filter};

use crate::Shape::Binary;
use crate::{assert_keeps_both_promises, churn};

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

#[test]
fn a_grown_filter_keeps_its_size_under_steady_churn() {
    for (capacity, rate, pairs) in
        [(5000, 0.01, 3_000_000), (5000, 0.2, 500_000), (100, 0.01, 500_000)]
    {
        let mut filter = counting(capacity, rate, 1);
        Binary.add(&mut filter, 0..10_000, 0);
        let layers = filter.summary().layers;
        let bytes = filter.bytes();
        assert!(layers > 1);
        churn(&mut filter, 10_000, pairs);
        let case = format!("{capacity} at {rate}: {bytes} bytes, then {}", filter.bytes());
        assert_eq!((filter.summary().items, filter.summary().layers), (10_000, layers), "{case}");
        assert!(filter.bytes() < bytes + (bytes as f64 * (0.1 + 3.0 * rate)) as usize, "{case}");
    }
}

#[test]
fn waiting_deletes_lose_no_item_among_repeats_and_replay_bit_for_bit() {
    let mut waited = 0;
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Tiny layers and a loose rate, so that many items match in several.
        let mut filter = counting(8, 0.25, seed);
        let digests = Binary.digests(&filter, 0..rng.u64(50..2000));
        let mut replica = filter.duplicate().unwrap();
        let mut held = Vec::new();
        for step in 0..3000 {
            if rng.usize(..300) >= held.len() {
                let digest = digests[rng.usize(..digests.len())];
                while filter.add(&[digest], Default::default()).taken == 0 {
                    let growth = filter.plan_growth(digest, 0).unwrap();
                    filter.apply(Edit::Grow(&growth.plan)).unwrap();
                    replica.apply(Edit::Grow(&growth.plan)).unwrap();
                }
                replica.apply(Edit::Insert(&[digest])).unwrap();
                held.push(digest);
            } else {
                let digest = held.swap_remove(rng.usize(..held.len()));
                assert!(filter.remove(digest).unwrap(), "seed {seed}, step {step}");
                replica.apply(Edit::Remove(&[digest])).unwrap();
            }
            let is_held = |digest: &_| filter.check(&[*digest], 0) == 1;
            assert!(held.iter().all(is_held), "seed {seed}, step {step}");
            if step % 100 == 0 {
                replica = replica.duplicate().unwrap();
                waited += usize::from(filter.image(false).version == 2);
            }
        }
        assert_eq!(bytes_of(&replica), bytes_of(&filter), "seed {seed}");
    }
    assert!(waited > 300, "{waited}");
}

fn bytes_of(filter: &Filter) -> Vec<u8> {
    let image = filter.image(false);
    let mut bytes = image.header;
    for mut array in image.arrays {
        array.read_next(1 << 30, &mut bytes);
    }
    bytes
}
