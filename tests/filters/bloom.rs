use bloomgate::filter::{
    AddOptions, BATCH, BloomParams, Blueprint, CuckooParams, Filter, FilterError, Layout,
};

use crate::Shape::{self, *};
use crate::{assert_within_rate, bits_per_item};

fn params(capacity: u64, rate: f64, scaling: bool, seed: u64) -> BloomParams {
    BloomParams { scaling, seed, ..BloomParams::new(capacity, rate) }
}

/// Adds until the first layer has counted its capacity, which is the worst that it gets.
fn fill_first_layer(filter: &mut Filter, shape: Shape) -> u64 {
    let mut added = 0;
    loop {
        let taken = filter
            .add(&shape.digests(filter, added..added + BATCH as u64), AddOptions::default())
            .taken;
        added += taken as u64;
        if taken < BATCH {
            return added;
        }
    }
}

#[test]
fn a_full_filter_keeps_its_rate_at_every_capacity() {
    for rate in [0.25, 0.1, 0.01, 1e-3, 1e-4, 1e-6] {
        for (capacity, seeds) in [
            (1, 400),
            (2, 400),
            (10, 400),
            (100, 200),
            (250, 100),
            (1000, 40),
            (10_000, 10),
            (300_000, 2),
        ] {
            let (probes, mut false_positives) =
                ((3000.0_f64 / rate).min(5e6) as u64 / seeds + 1000, 0);
            for seed in 0..seeds {
                let mut filter = Filter::bloom(params(capacity, rate, false, seed)).unwrap();
                let added = fill_first_layer(&mut filter, Binary);
                assert_eq!(
                    (filter.summary().items, Binary.found(&filter, 0..added, 0)),
                    (capacity, added)
                );
                false_positives += Binary.false_positives(&filter, probes, 0);
            }
            assert_within_rate(
                false_positives,
                probes * seeds,
                rate,
                &format!("capacity {capacity}"),
            );
        }
    }
}

#[test]
fn the_shape_of_the_items_does_not_matter() {
    for shape in [Sequential, Uuid, Url] {
        for (rate, scaling) in [(0.25, false), (0.01, false), (1e-4, true)] {
            let mut filter = Filter::bloom(params(100_000, rate, scaling, 3)).unwrap();
            fill_first_layer(&mut filter, shape);
            assert_within_rate(
                shape.false_positives(&filter, 400_000, 0),
                400_000,
                rate,
                &format!("{shape:?}"),
            );
        }
    }
}

#[test]
fn a_hundred_million_items_fit_in_120_mib_at_one_percent() {
    let mut filter = Filter::bloom(params(100_000_000, 0.01, false, 1)).unwrap();
    assert!(filter.bytes() <= 120 << 20);
    fill_first_layer(&mut filter, Binary);
    assert_eq!(Binary.found(&filter, 0..1_000_000, 0), 1_000_000);
    assert!(Binary.false_positives(&filter, 10_000_000, 0) <= 100_000);
}

#[test]
fn the_rate_holds_after_growing_ten_thousand_fold() {
    for (capacity, rate, expansion, seeds) in
        [(100, 0.01, 2, 4), (1, 0.25, 2, 40), (10, 1e-3, 4, 8), (100, 1e-6, 2, 1), (1, 0.01, 1, 3)]
    {
        let (probes, mut false_positives) =
            (if expansion == 1 { 50_000 } else { 2_000_000 / seeds }, 0);
        for seed in 0..seeds {
            let mut filter =
                Filter::bloom(BloomParams { expansion, ..params(capacity, rate, true, seed) })
                    .unwrap();
            Binary.add(&mut filter, 0..capacity * 10_000, 0);
            assert_eq!(Binary.found(&filter, 0..capacity * 10_000, 0), capacity * 10_000);
            false_positives += Binary.false_positives(&filter, probes, 0);
        }
        assert_within_rate(
            false_positives,
            probes * seeds,
            rate,
            &format!("capacity {capacity}, expansion {expansion}"),
        );
    }
}

#[test]
fn it_takes_no_more_memory_than_redisbloom() {
    for capacity in [100_000, 123_457, 1_000_000, 100_000_000, 1_000_000_000] {
        for rate in (0..=40).map(|step| 0.01 * 10f64.powf(f64::from(step) / -10.0)) {
            for (scaling, slack) in [(true, 1.03), (false, 1.05)] {
                let bytes = |layout| {
                    Blueprint::bloom(BloomParams { layout, ..params(capacity, rate, scaling, 0) })
                        .unwrap()
                        .bytes() as f64
                };
                assert!(
                    bytes(Layout::Native) <= bytes(Layout::Redis) * slack,
                    "capacity {capacity}, rate {rate}, scaling {scaling}"
                );
            }
        }
        assert!(
            Blueprint::bloom(params(capacity, 0.01, false, 0)).unwrap().bytes() as u64 * 8
                <= capacity * 10,
            "capacity {capacity}"
        );
    }
}

#[test]
fn the_tightest_rate_works_through_growth_and_a_tighter_one_is_refused() {
    let mut filter = Filter::bloom(params(3, 1e-30, true, 0)).unwrap();
    Binary.add(&mut filter, 0..50_000, 0);
    assert_eq!(
        (
            filter.summary().items,
            Binary.found(&filter, 0..50_000, 0),
            Binary.false_positives(&filter, 100_000, 0)
        ),
        (50_000, 50_000, 0)
    );
    assert!(filter.layers().iter().map(|layer| layer.error_rate).sum::<f64>() <= 1e-30);
    assert!(matches!(Filter::bloom(params(3, 1e-31, true, 0)), Err(FilterError::Invalid(_))));
}

#[test]
fn items_spread_past_bit_four_billion() {
    for layout in [Layout::Native, Layout::Redis] {
        let mut filter =
            Filter::bloom(BloomParams { layout, ..params(500_000_000, 0.01, false, 1) }).unwrap();
        Binary.add(&mut filter, 0..100_000, 0);
        assert_eq!(Binary.found(&filter, 0..100_000, 0), 100_000);
        let ones_from = |offset| {
            let mut bytes = Vec::new();
            filter.read_body(offset, 32 << 20, &mut bytes);
            f64::from(bytes.iter().map(|byte| byte.count_ones()).sum::<u32>())
        };
        assert!((0.9..1.1).contains(&(ones_from(1 << 29) / ones_from(0))), "{layout:?}");
    }
}

#[test]
fn the_estimate_is_within_fifteen_percent_of_the_measured_rate() {
    let (plain, cuckoo) = (params(1_000_000, 0.01, true, 5), CuckooParams::new(1_000_000, 0.01));
    for (name, filter) in [
        ("plain", Filter::bloom(plain)),
        ("tight", Filter::bloom(BloomParams { error_rate: 1e-3, ..plain })),
        ("counting", Filter::bloom(BloomParams { counting: true, ..plain })),
        ("window", Filter::bloom(BloomParams { window: Some(1000), ..plain })),
        ("RedisBloom's Bloom", Filter::bloom(BloomParams { layout: Layout::Redis, ..plain })),
        ("cuckoo", Filter::cuckoo(cuckoo)),
        ("RedisBloom's cuckoo", Filter::cuckoo(CuckooParams { layout: Layout::Redis, ..cuckoo })),
    ] {
        let mut filter = filter.unwrap();
        for items in [0..800_000, 800_000..2_000_000] {
            Binary.add(&mut filter, items, 0);
            let ratio = filter.estimate().error_rate
                / (Binary.false_positives(&filter, 2_000_000, 0) as f64 / 2e6);
            assert!(
                (0.85..1.15).contains(&ratio),
                "{name}: the estimate is {ratio} times the rate"
            );
        }
    }
}

fn part(items: std::ops::Range<u64>, params: BloomParams) -> Filter {
    let mut filter = Filter::bloom(params).unwrap();
    Binary.add(&mut filter, items, 0);
    filter
}

#[test]
fn a_union_holds_every_part_and_counts_shared_items_once() {
    for layout in [Layout::Native, Layout::Redis] {
        let params = BloomParams { layout, ..params(100_000, 0.01, true, 9) };
        let (mut union, parts) = (
            part(0..40_000, params),
            [part(20_000..70_000, params), part(60_000..100_000, params)],
        );
        let plan = union.plan_merge(&[&parts[0], &parts[1]]).unwrap();
        parts.iter().for_each(|part| union.merge(part, &plan.counts).unwrap());
        assert_eq!(Binary.found(&union, 0..100_000, 0), 100_000);
        assert!((99_000..=100_000).contains(&union.summary().items), "{}", union.summary().items);
        assert_within_rate(
            Binary.false_positives(&union, 1_000_000, 0),
            1_000_000,
            0.01,
            "the union",
        );
        assert!(bits_per_item(&union, 100_000) < 11.5);
    }
}

#[test]
fn a_full_filter_can_be_merged_into_an_empty_one_and_again() {
    for seed in 0..10 {
        let mut part =
            Filter::bloom(BloomParams { seed, ..BloomParams::new(10_000, 0.1) }).unwrap();
        Binary.add(&mut part, 0..12_000, 0);
        let mut union = part.blank().unwrap().build().unwrap();
        for _ in 0..2 {
            union.merge(&part, &union.plan_merge(&[&part]).unwrap().counts).unwrap();
        }
        assert_eq!(Binary.found(&union, 0..12_000, 0), 12_000, "seed {seed}");
    }
}

#[test]
fn a_merge_is_refused_with_its_cause() {
    let like = params(1000, 0.01, true, 9);
    for (other, cause) in [
        (part(0..1, BloomParams { seed: 8, ..like }), "seeds"),
        (part(0..1, BloomParams { capacity: 2000, ..like }), "capacity"),
        (part(0..1, BloomParams { layout: Layout::Redis, ..like }), "layouts"),
        (part(0..1, BloomParams { counting: true, ..like }), "plain"),
        (part(700..1400, like), "exceed the error rate"),
    ] {
        let refusal = part(0..700, like).plan_merge(&[&other]).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
