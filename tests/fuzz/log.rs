//! Any bytes as a segment, and as one record whose checksum is right, are replayed or refused.
#![no_main]

use std::sync::LazyLock;

use bloomgate::internals::keyspace::Keyspace;
use bloomgate::internals::persist::log::{reader, segment};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    static KEYSPACE: LazyLock<Keyspace> = LazyLock::new(Keyspace::default);
    let (header, records) = input.split_at(input.len().min(segment::HEADER_LEN as usize));
    let start = segment::Header::decode(header).map_or(0, |header| header.start);
    reader::replay(records, records.len() as u64, 1, start, &KEYSPACE).unwrap();
    let _ = KEYSPACE.replay(input, false);
    // The change that empties database 0, which is where nearly all inputs write.
    KEYSPACE.replay(&[1, 0, 0, 0, 0, 0], false).unwrap();
});
