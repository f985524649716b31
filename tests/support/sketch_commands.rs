//! A seeded stream of commands on Count-Min sketches, Top-K lists, t-digests and HyperLogLogs.

use fastrand::Rng;

pub struct SketchCommands {
    rng: Rng,
    /// Only those whose replies are the same on any server: no chance and no t-digest.
    is_predictable: bool,
}

impl SketchCommands {
    pub fn new(seed: u64, is_predictable: bool) -> Self {
        Self { rng: Rng::with_seed(seed), is_predictable }
    }

    fn key(&mut self, kind: &str) -> String {
        format!("{kind}{}", self.rng.u8(..3))
    }

    fn some(&mut self, most: usize, word: impl Fn(&mut Rng) -> String) -> String {
        Vec::from_iter((0..self.rng.usize(1..most)).map(|_| word(&mut self.rng))).join(" ")
    }

    fn count_min(&mut self) -> String {
        let key = self.key("counts");
        match self.rng.u8(..20) {
            0 => format!("CMS.INITBYDIM {key} {}", ["37 3", "9001 11"][self.rng.usize(..2)]),
            1 => format!("CMS.INITBYPROB {key} 0.055 0.125"),
            2 => format!("CMS.MERGE {key} 1 {} WEIGHTS {}", self.key("counts"), self.rng.i8(-1..3)),
            3 => format!("CMS.MERGE {key} 2 {} {}", self.key("counts"), self.key("counts")),
            4 => format!("CMS.INFO {key}"),
            5..9 => format!("CMS.QUERY {key} {}", self.some(100, item)),
            _ => format!("CMS.INCRBY {key} {}", self.some(50, item_and_amount)),
        }
    }

    fn top_k(&mut self) -> String {
        let key = self.key("top");
        let decay = if self.is_predictable { 1.0 } else { 0.9 };
        let width = [8, 50, 3000][self.rng.usize(..3)];
        match self.rng.u8(..20) {
            0..2 => format!("TOPK.RESERVE {key} {} {width} 3 {decay}", self.rng.u8(1..12)),
            2..4 => format!("TOPK.LIST {key} WITHCOUNT"),
            4 => format!("TOPK.QUERY {key} {}", self.some(20, item)),
            5 => format!("TOPK.COUNT {key} {}", self.some(20, item)),
            6..10 => format!("TOPK.INCRBY {key} {}", self.some(20, item_and_amount)),
            _ => format!("TOPK.ADD {key} {}", self.some(50, item)),
        }
    }

    fn t_digest(&mut self) -> String {
        let key = self.key("digest");
        match self.rng.u8(..40) {
            0..3 => format!("TDIGEST.CREATE {key} COMPRESSION {}", self.rng.u8(1..50)),
            3 => format!("TDIGEST.RESET {key}"),
            4 => format!("TDIGEST.MERGE {key} 1 {} OVERRIDE", self.key("digest")),
            5 => format!("TDIGEST.MERGE {key} 1 {}", self.key("digest")),
            6..15 => format!("TDIGEST.QUANTILE {key} 0.1 0.5"),
            _ => format!("TDIGEST.ADD {key} {}", self.some(60, |rng| rng.f64().to_string())),
        }
    }

    fn hyperloglog(&mut self) -> String {
        let key = self.key("visitors");
        match self.rng.u8(..20) {
            0 => format!("PFMERGE {key} {}", self.key("visitors")),
            1 => format!("PFCOUNT {key} {}", self.key("visitors")),
            2..6 => format!("PFCOUNT {key}"),
            6..9 => format!("PFADD {key} {}", item(&mut self.rng)),
            _ => format!("PFADD {key} {}", self.some(300, |rng| rng.u32(..).to_string())),
        }
    }
}

/// Low numbers are the most frequent. The lengths lie on both sides of the hashes' steps.
fn item(rng: &mut Rng) -> String {
    let most = rng.usize(1..200);
    let number = rng.usize(..most);
    format!("{number}é{}", "-".repeat(number % 23))
}

fn item_and_amount(rng: &mut Rng) -> String {
    format!("{} {}", item(rng), rng.u8(1..30))
}

impl Iterator for SketchCommands {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let kinds = if self.is_predictable { 3 } else { 4 };
        let kind = self.rng.usize(..kinds);
        if self.rng.u8(..100) == 0 {
            return Some(format!(
                "DEL {}",
                self.key(["counts", "top", "visitors", "digest"][kind])
            ));
        }
        Some([Self::count_min, Self::top_k, Self::hyperloglog, Self::t_digest][kind](self))
    }
}
