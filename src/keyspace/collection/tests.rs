use std::collections::{BTreeMap, BTreeSet};

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn owned(record: Record) -> (Vec<u8>, Vec<u8>) {
    (record.field.with_text(<[u8]>::to_vec), record.value.with_text(<[u8]>::to_vec))
}

/// Integers of every width, and with `integers_only` unset also texts of every class of length.
fn text_for(number: u32, integers_only: bool) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number.into());
    let text = match rng.u8(..if integers_only { 1 } else { 20 }) {
        ..8 => (rng.i64(..) >> rng.u32(..64)).to_string(),
        8 => format!("0{number}"),
        9 => format!("{number:-<width$}", width = rng.usize(375..395)),
        10 => format!("{number:-<width$}", width = rng.usize(120..135)),
        _ => format!("f{number}"),
    };
    text.into()
}

fn set_of(members: std::ops::Range<i64>) -> Collection {
    let mut set = Collection::new(Kind::Set);
    members.for_each(|member| assert!(set.put(Record::member(Item::Integer(member)))));
    set
}

#[test]
fn any_text_survives_packing() {
    let edges = ["", "0", "-0", "+1", "007", "-", "111", "112", "9223372036854775808"];
    let edges = edges.map(Vec::from).into_iter().chain([65_535, 65_536].map(|len| vec![b'x'; len]));
    let extremes = [i64::MIN, i64::MAX].map(|number| number.to_string().into());
    for text in edges.chain(extremes).chain((0..5000).map(|number| text_for(number, false))) {
        let mut packed = Vec::new();
        Item::of(&text).pack(&mut packed);
        assert_eq!(packed.len(), Item::of(&text).packed_len());
        assert_eq!(Item::unpack(&mut &packed[..]).unwrap().with_text(<[u8]>::to_vec), text);
        assert_eq!(Item::unpack(&mut &packed[..packed.len() - 1]), None);
    }
}

#[test]
fn a_collection_holds_what_a_map_would_and_its_images_stand_still() {
    let shapes = [(Kind::Hash, false), (Kind::Set, false), (Kind::Set, true)];
    for ((kind, integers_only), fields) in
        shapes.into_iter().flat_map(|shape| [(shape, 100), (shape, 4000)])
    {
        let mut rng = fastrand::Rng::with_seed(fields.into());
        let mut collection = Collection::new(kind);
        let mut model = Model::new();
        for percent_of_puts in [90, 50, 2] {
            let image = collection.contents().image();
            let at_image = model.clone();
            for _ in 0..3 * fields {
                let field = text_for(rng.u32(..fields), integers_only);
                let value =
                    if kind.has_values() { text_for(rng.u32(..), false) } else { Vec::new() };
                let record = Record { field: Item::of(&field), value: Item::of(&value) };
                let expected = model.get(&field).map(|value| Item::of(value));
                assert_eq!(collection.contents().get(record.field), expected);
                if rng.u8(..100) < percent_of_puts {
                    assert_eq!(collection.put(record), model.insert(field, value).is_none());
                } else {
                    assert_eq!(collection.remove(record.field), model.remove(&field).is_some());
                }
            }
            assert_eq!(collection.contents().len(), model.len());
            assert_eq!(collection.contents().iter().map(owned).collect::<Model>(), model);
            let mut saved = Vec::new();
            let save = |record: Record| {
                saved.push(owned(record));
                Ok::<_, ()>(())
            };
            image.try_for_each(save).unwrap();
            saved.sort();
            assert_eq!(saved, Vec::from_iter(at_image));
        }
        model.keys().for_each(|field| assert!(collection.remove(Item::of(field))));
        assert!(collection.heap_bytes() < 400, "{} bytes are left", collection.heap_bytes());
    }
}

#[test]
fn a_scan_meets_every_member_that_stays_while_pages_split_and_join() {
    let mut set = set_of(0..1000);
    let mut seen = BTreeSet::new();
    let mut cursor = 0;
    for step in 0.. {
        cursor = set.contents().scan(cursor, |record| seen.extend([owned(record).0]));
        if cursor == 0 {
            assert!(step > 8);
            break;
        }
        for passing in (1000..4000).map(Item::Integer) {
            match step % 4 {
                0 => assert!(set.put(Record::member(passing))),
                2 => assert!(set.remove(passing)),
                _ => {}
            }
        }
    }
    assert!((0..1000).all(|member| seen.contains(member.to_string().as_bytes())));
}

#[test]
fn random_choices_reach_every_member_and_a_sample_repeats_none() {
    for len in [10, 600] {
        let set = set_of(0..len);
        let drawn: BTreeSet<_> = set.contents().random().take(30_000).map(owned).collect();
        assert_eq!(drawn.len(), len as usize);
        for count in [0, 5, 70, 599, 1000] {
            let mut sample = Vec::new();
            set.contents().sample(count, |record| sample.push(owned(record)));
            assert_eq!(sample.len(), count.min(len as usize));
            assert_eq!(BTreeSet::from_iter(&sample).len(), sample.len());
        }
    }
}
