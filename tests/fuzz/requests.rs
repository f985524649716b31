//! Any input decodes to the same requests, or the same fault, however it is cut.
#![no_main]

use bloomgate::internals::resp::{Limits, Requests};

const LIMITS: Limits = Limits { bulk_bytes: 300, arguments: 20, ahead: 3 };

fn decode(input: &[u8], piece: usize) -> (Vec<Vec<Vec<u8>>>, Option<String>) {
    let (mut requests, mut decoded) = (Requests::default(), Vec::new());
    for piece in input.chunks(piece) {
        requests.buffer.extend_from_slice(piece);
        loop {
            match requests.decode(LIMITS) {
                Err(error) => return (decoded, Some(error.to_string())),
                Ok(()) if requests.ready() == 0 => break,
                Ok(()) => {}
            }
            let first = requests.args(0..1);
            if first.len() >= 2 {
                for alike in 0..requests.alike(0, requests.ready()) {
                    assert!(requests.args(alike..alike + 1).iter().take(2).eq(first.iter().take(2)));
                }
            }
            decoded.push(first.iter().map(Vec::from).collect());
            requests.consume(1);
        }
    }
    (decoded, None)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let piece = 1 + usize::from(input.last().copied().unwrap_or(0) % 7);
    assert_eq!(decode(input, piece), decode(input, usize::MAX));
});
