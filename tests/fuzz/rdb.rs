//! Any bytes as a snapshot, and as a payload whose checksum is right, are loaded or refused.
#![no_main]

use std::io::Cursor;

use bloomgate::internals::keyspace::{Keyspace, OwnedValue};
use bloomgate::internals::persist::rdb::{self, Payload};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = rdb::verify_checksum(Cursor::new(input));
    if rdb::read_file(Cursor::new(input), None).is_ok() {
        let _ = rdb::read_file(Cursor::new(input), Some(&Keyspace::default()));
    }

    let mut payload = [input, &[9, 0]].concat();
    payload.extend(rdb::crc64(&payload).to_le_bytes());
    let fitting = Payload::check(&payload).ok().filter(|payload| payload.bytes < 1 << 20);
    if let Some(Ok(OwnedValue::Filter(stored))) = fitting.map(Payload::read) {
        let mut filter = stored.into_filter();
        let digest = filter.hasher().digest(b"item");
        if filter.add(&[digest], Default::default()).taken == 1 {
            assert_eq!(filter.check(&[digest], 0), 1);
        }
        let _ = (filter.remove(digest), filter.estimate(), filter.layers());
        filter.duplicate().unwrap();
    }
});
