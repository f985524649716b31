use bloomgate::filter::{BloomParams, Edit, Filter};

use crate::Shape::Binary;
use crate::{assert_within_rate, bits_per_item};

const SPAN: u64 = 1000;

fn window(capacity: u64, rate: f64) -> Filter {
    Filter::bloom(BloomParams { window: Some(SPAN), ..BloomParams::new(capacity, rate) }).unwrap()
}

#[test]
fn an_item_lasts_the_window_after_its_latest_add_and_at_most_a_quarter_more() {
    let (mut rng, mut filter, mut latest_add, mut now) =
        (fastrand::Rng::with_seed(1), window(50, 1e-12), [None; 300], 5000);
    for _ in 0..5000 {
        now += if rng.u8(..) == 0 { rng.u64(..2000) } else { rng.u64(..20) };
        let number = rng.u64(..300);
        Binary.add(&mut filter, number..number + 1, now);
        latest_add[number as usize] = Some(now);
        for (number, age) in (0..)
            .zip(latest_add)
            .filter_map(|(number, added)| Some((number, now - added?)))
            .step_by(7)
        {
            match Binary.found(&filter, number..number + 1, now) {
                0 => assert!(age > SPAN, "forgotten after {age}"),
                _ => assert!(age < SPAN + SPAN / 4, "remembered after {age}"),
            }
        }
    }
}

#[test]
fn even_arrivals_take_at_most_twenty_bits_an_item() {
    for capacity in [10_000, 100_000, 1_000_000] {
        let (mut filter, each_millisecond) = (window(capacity, 0.01), capacity / SPAN);
        for now in 0..3 * SPAN {
            Binary.add(&mut filter, now * each_millisecond..(now + 1) * each_millisecond, now);
            assert!(
                bits_per_item(&filter, capacity) <= 20.0,
                "{} bits at {capacity}",
                bits_per_item(&filter, capacity)
            );
        }
        assert_within_rate(
            Binary.false_positives(&filter, 1_000_000, 3 * SPAN - 1),
            1_000_000,
            0.01,
            "at its fullest",
        );
    }
}

#[test]
fn the_rate_holds_under_bursts_and_repeats_and_memory_returns() {
    let mut filter = window(10_000, 0.01);
    for now in (0..5).map(|slice| slice * SPAN / 4) {
        Binary.add(&mut filter, 0..200_000, now);
    }
    assert_within_rate(
        Binary.false_positives(&filter, 1_000_000, SPAN),
        1_000_000,
        0.01,
        "in a burst",
    );
    assert!(bits_per_item(&filter, 10_000) > 1000.0);
    for now in SPAN + 1..3 * SPAN {
        Binary.add(&mut filter, now * 10..now * 10 + 10, now);
    }
    assert!(bits_per_item(&filter, 10_000) <= 20.0);
    filter.apply(Edit::Forget(5 * SPAN)).unwrap();
    assert_eq!((filter.summary().items, filter.next_forgetting()), (0, None));
    assert!(filter.bytes() < 200);
}

#[test]
fn a_clock_that_steps_back_forgets_nothing_early() {
    let mut filter = window(100, 1e-9);
    Binary.add(&mut filter, 0..10, 50_000);
    for now in 1000..20_000 {
        Binary.add(&mut filter, 10 + now % 7..11 + now % 7, now);
    }
    assert_eq!([20_000, 50_000 + SPAN].map(|now| Binary.found(&filter, 0..17, now)), [17, 17]);
}

#[test]
fn an_insert_is_present_at_any_time_and_ages_once_the_window_is_told_the_time() {
    const TODAY: u64 = 1_800_000_000_000;
    let is_present =
        |filter: &Filter, now| filter.check(&[filter.hasher().digest(b"alder")], now) == 1;
    let by_add = |filter: &mut Filter| Binary.add(filter, 1..2, TODAY);
    let by_forgetting = |filter: &mut Filter| filter.apply(Edit::Forget(TODAY)).unwrap();
    for earlier_add in [None, Some(TODAY - 10 * SPAN), Some(TODAY - 1)] {
        for tell_time in [by_add, by_forgetting] {
            let mut filter = window(100, 1e-9);
            earlier_add.into_iter().for_each(|then| Binary.add(&mut filter, 0..1, then));
            assert!(filter.insert(b"alder").unwrap());
            assert!(filter.contains(b"alder") && is_present(&filter, TODAY), "{earlier_add:?}");

            let mut copy = filter.duplicate().unwrap();
            tell_time(&mut copy);
            assert!(is_present(&copy, TODAY + SPAN), "{earlier_add:?}");
            assert!(!is_present(&copy, TODAY + SPAN + SPAN / 4), "{earlier_add:?}");
        }
    }
}

#[test]
fn inserts_among_timed_adds_are_never_forgotten_early() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut filter = window(50, 1e-9);
    let mut added_at = Vec::new();
    let mut now = 1_800_000_000_000;
    for number in 0..2000u64 {
        now += if rng.u8(..20) == 0 { rng.u64(..3 * SPAN) } else { rng.u64(..50) };
        match rng.u8(..4) {
            0 => drop(filter.insert_many(&[number.to_le_bytes()]).unwrap()),
            _ => Binary.add(&mut filter, number..number + 1, now),
        }
        added_at.push(now);
        if rng.u8(..10) == 0 {
            filter.apply(Edit::Forget(now)).unwrap();
        }
        let first = added_at.partition_point(|&then| then + SPAN < now) as u64;
        assert_eq!(Binary.found(&filter, first..number + 1, now), number + 1 - first, "{number}");
    }
}
