//! A seeded stream of BF and CF commands, valid and not.
//!
//! It stays clear of where Bloomgate differs on purpose: a check on a key of another type, unknown
//! or abbreviated options, half-loaded filters, and capacities outside Redis's range.

use fastrand::Rng;

const RATES: &[&str] =
    &["0.01", "0.1", "0.001", "1e-6", "0.25", "0.3", "0.9", ".05", "1e-12", "0", "1", "-1", "x"];
const BLOOM_CAPACITIES: &[&str] = &["1", "2", "3", "10", "64", "100", "1000", "x", "1.5"];
const CUCKOO_CAPACITIES: &[&str] = &["4", "8", "9", "16", "50", "64", "100", "1000", "x"];
const EXPANSIONS: &[&str] = &["0", "1", "2", "3", "4", "-1", "32769", "x"];

pub struct RandomCommands(Rng);

impl RandomCommands {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    fn pick(&mut self, words: &[&str]) -> String {
        words[self.0.usize(..words.len())].into()
    }

    fn item(&mut self) -> String {
        // Lengths on both sides of the hash's eight-byte steps, and the empty item.
        let number = self.0.usize(..600);
        format!("{number}é{}", "-".repeat(number % 19)).repeat(number.min(1))
    }

    fn items(&mut self) -> String {
        Vec::from_iter((0..self.0.usize(1..20)).map(|_| self.item())).join(" ")
    }

    /// Some of the options, in any order, each followed by a space.
    fn options(&mut self, options: &[(&str, &[&str])]) -> String {
        let mut chosen = Vec::new();
        for (name, values) in options {
            if self.0.u8(..3) == 0 {
                let name = if self.0.bool() { name.to_lowercase() } else { name.to_string() };
                chosen.push(match values {
                    [] => format!("{name} "),
                    _ => format!("{name} {} ", self.pick(values)),
                });
            }
        }
        self.0.shuffle(&mut chosen);
        chosen.concat()
    }

    fn bloom(&mut self) -> String {
        let key = format!("bloom{}", self.0.u8(..4));
        match self.0.u8(..50) {
            0..2 => format!("DEL {key}"),
            2..10 => {
                let (rate, capacity) = (self.pick(RATES), self.pick(BLOOM_CAPACITIES));
                let options = self.options(&[("EXPANSION", EXPANSIONS), ("NONSCALING", &[])]);
                format!("BF.RESERVE {key} {rate} {capacity} {options}").trim_end().into()
            }
            10..20 => {
                let options = self.options(&[
                    ("CAPACITY", BLOOM_CAPACITIES),
                    ("ERROR", RATES),
                    ("EXPANSION", EXPANSIONS),
                    ("NONSCALING", &[]),
                    ("NOCREATE", &[]),
                ]);
                format!("BF.INSERT {key} {options}ITEMS {}", self.items())
            }
            20..24 => format!("BF.ADD {key} {}", self.item()),
            24..30 => format!("BF.MADD {key} {}", self.items()),
            30..34 => format!("BF.EXISTS {key} {}", self.item()),
            34..40 => format!("BF.MEXISTS {key} {}", self.items()),
            40..46 => format!("{} {key}", self.pick(&["BF.CARD", "BF.INFO", "BF.DEBUG"])),
            46..48 => format!("BF.SCANDUMP {key} 0"),
            _ => {
                let field = self.pick(&["CAPACITY", "size", "FILTERS", "ITEMS", "EXPANSION"]);
                format!("BF.INFO {key} {field}")
            }
        }
    }

    fn cuckoo(&mut self) -> String {
        let key = format!("cuckoo{}", self.0.u8(..4));
        match self.0.u8(..80) {
            0..2 => format!("DEL {key}"),
            2..20 => {
                let options = self.options(&[
                    ("BUCKETSIZE", &["1", "2", "3", "4", "8", "0", "256", "x"]),
                    ("MAXITERATIONS", &["1", "5", "500", "0", "65536", "x"]),
                    ("EXPANSION", EXPANSIONS),
                ]);
                let capacity = self.pick(CUCKOO_CAPACITIES);
                format!("CF.RESERVE {key} {capacity} {options}").trim_end().into()
            }
            20..32 => {
                let name = self.pick(&["CF.INSERT", "CF.INSERTNX"]);
                let options = self.options(&[("CAPACITY", CUCKOO_CAPACITIES), ("NOCREATE", &[])]);
                format!("{name} {key} {options}ITEMS {}", self.items())
            }
            32..38 => format!("{} {key} {}", self.pick(&["CF.ADD", "CF.ADDNX"]), self.item()),
            38..62 => format!("CF.DEL {key} {}", self.item()),
            62..68 => format!("{} {key} {}", self.pick(&["CF.EXISTS", "CF.COUNT"]), self.item()),
            68..72 => format!("CF.MEXISTS {key} {}", self.items()),
            72..74 => format!("CF.SCANDUMP {key} 0"),
            _ => format!("{} {key}", self.pick(&["CF.INFO", "CF.DEBUG", "CF.COMPACT"])),
        }
    }
}

impl Iterator for RandomCommands {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        Some(if self.0.bool() { self.bloom() } else { self.cuckoo() })
    }
}
