//! What must never change, since stored filters depend on it, and what a damaged header may do.

use bloomgate::filter::{BloomParams, Blueprint, CuckooParams, Edit, Filter, Hasher, Layout};

use crate::Shape::Binary;

#[test]
fn digests_are_xxh3_128() {
    // The first is in XXH3's own test vectors.
    assert_eq!(
        Hasher::Seeded(0).digest(b"").halves(),
        (0x6001_c324_468d_497f, 0x99aa_06d3_0147_98d8)
    );
    assert_eq!(
        Hasher::Seeded(7).digest(b"alder").halves(),
        (1872419662335469479, 4107170712550957849)
    );
}

#[test]
fn an_item_sets_the_same_bits_as_ever() {
    let ones = |filter: Result<Filter, _>| {
        let (mut filter, mut bytes): (Filter, _) = (filter.unwrap(), Vec::new());
        filter.insert(b"alder").unwrap();
        filter.read_body(0, usize::MAX, &mut bytes);
        (
            bytes.len(),
            (0..bytes.len() * 8)
                .filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1)
                .collect::<Vec<_>>(),
        )
    };
    let bloom = |capacity, rate| BloomParams { seed: 7, ..BloomParams::new(capacity, rate) };
    let found = [
        ones(Filter::bloom(bloom(100, 0.01))),
        ones(Filter::bloom(bloom(10_000, 0.01))),
        ones(Filter::bloom(bloom(100_000, 1e-5))),
        ones(Filter::bloom(BloomParams { counting: true, ..bloom(1000, 0.01) })),
        ones(Filter::cuckoo(CuckooParams { seed: 7, ..CuckooParams::new(1000, 0.01) })),
    ];
    assert_eq!(
        found,
        [
            (144, vec![175, 491, 546, 625, 647, 895, 1050]),
            (13248, vec![102564, 102566, 102669, 102796, 102820, 102853]),
            (
                323840,
                vec![
                    1256100, 1256102, 1256118, 1256194, 1256205, 1256332, 1256356, 1256389,
                    2163352, 2163480, 2163506, 2163515, 2163585, 2163596, 2163628, 2163691
                ]
            ),
            (5632, vec![43664, 43672, 44084, 44592, 44688]),
            (1600, vec![1279, 1282, 1283, 1284])
        ]
    );
}

#[test]
fn a_filter_from_any_header_that_is_accepted_works_without_panicking() {
    let (bloom, cuckoo) = (BloomParams::new(20, 0.01), CuckooParams::new(20, 0.01));
    let filters = [
        Filter::bloom(bloom),
        Filter::bloom(BloomParams { counting: true, ..bloom }),
        Filter::bloom(BloomParams { window: Some(100), ..bloom }),
        Filter::bloom(BloomParams { layout: Layout::Redis, ..bloom }),
        Filter::cuckoo(cuckoo),
        Filter::cuckoo(CuckooParams { layout: Layout::Redis, ..cuckoo }),
    ];
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for mut original in filters.map(Result::unwrap) {
        Binary.add(&mut original, 0..50, 0);
        Binary.add(&mut original, 0..2, 0);
        for _ in 0..5000 {
            let mut header = original.header();
            for _ in 0..rng.usize(1..3) {
                let (at, len, byte) = (
                    rng.usize(..header.len()),
                    rng.usize(1..9),
                    [0, 1, 0xff, rng.u8(..)][rng.usize(..4)],
                );
                header.iter_mut().skip(at).take(len).for_each(|old| *old = byte);
            }
            let Some(blueprint) =
                Blueprint::decode(&header).ok().filter(|blueprint| blueprint.bytes() < 1 << 20)
            else {
                continue;
            };
            let mut filter = blueprint.build().unwrap();
            for digest in Binary.digests(&filter, 0..60) {
                if filter.add(&[digest], Default::default()).taken == 1 {
                    assert_eq!(filter.check(&[digest], 0), 1);
                } else if let Some(growth) =
                    filter.plan_growth(digest, 0).ok().filter(|growth| growth.bytes < 1 << 20)
                {
                    let _ = filter.apply(Edit::Grow(&growth.plan));
                }
            }
            let _ = (
                filter.remove(Binary.digest(&filter, 1)),
                filter.apply(Edit::Compact),
                filter.summary(),
                filter.estimate(),
                filter.layers(),
            );
            assert!(
                Blueprint::decode(&filter.header()).is_ok(),
                "it must load again once it has been saved: {header:?}"
            );
            accepted += 1;
        }
    }
    assert!(accepted > 1000);
}
