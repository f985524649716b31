//! `bloomgate size`, and the forecasts behind it against filters that are really filled.

mod support;

use bloomgate::filter::{
    AddOptions, BATCH, BloomParams, Blueprint, Digest, Filter, FilterError, FilterKind, Forecast,
};
use support::{Server, binary, items};

const KINDS: [FilterKind; 4] =
    [FilterKind::Bloom, FilterKind::Counting, FilterKind::Window, FilterKind::Cuckoo];
const HOUR: u64 = 3_600_000;

#[track_caller]
fn size(args: &str) -> String {
    let output = binary().arg("size").args(args.split(' ')).output().unwrap();
    assert!(output.status.success(), "{args}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The cells after the kind's name, in the first table (0) or the second (1).
#[track_caller]
fn row<'a>(report: &'a str, table: usize, kind: &str) -> Vec<&'a str> {
    let mut lines = report.split("\n\n").nth(table + 1).unwrap().lines();
    let cells = lines.find_map(|line| line.strip_prefix(kind)).unwrap().split("  ");
    cells.map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

fn mebibytes(bytes: i64) -> String {
    format!("{:.2} MiB", bytes as f64 / f64::from(1 << 20))
}

#[test]
fn the_textbook_figures_stand_beside_ours() {
    let report = size("--items 10M --error 1%");
    assert!(report.contains("95.85 million bits, 7 hashes"), "{report}");
    assert_eq!(
        row(&report, 0, "textbook"),
        ["10,000,000", "1%", "11.43 MiB", "9.59", "7", "7", "1%"]
    );
    assert_eq!(row(&report, 1, "textbook"), ["11.43 MiB", "15.7%", "11.43 MiB", "99.5%"]);
    assert_eq!(row(&report, 1, "nonscaling"), ["refuses items", "-", "refuses items", "-"]);
    for kind in KINDS {
        let rate: f64 = row(&report, 1, kind.name())[3].trim_end_matches('%').parse().unwrap();
        assert!(rate > 0.0 && rate <= 1.0, "{report}");
    }
}

#[test]
fn numbers_are_taken_as_people_type_them() {
    let expected = size("--items 10000000 --error 0.01");
    for args in
        ["--items 10M", "--items 10_000_000 --error 1%", "--items 10,000,000", "--items 1e7"]
    {
        assert_eq!(size(args), expected, "{args}");
    }
    let expected = size("--memory 512mb");
    for args in ["--memory 0.5gb", "--memory 512MiB", "--memory 536,870,912"] {
        assert_eq!(size(args), expected, "{args}");
    }
}

#[test]
fn the_memory_is_what_the_server_takes() {
    let (report, server) = (size("--items 1M --error 0.1%"), Server::start(&[]));
    let mut client = server.connect();
    for (kind, reserve) in [
        ("bloom", "BF.RESERVE bloom 0.001 1000000"),
        ("nonscaling", "BF.RESERVE nonscaling 0.001 1000000 NONSCALING"),
        ("counting", "BF.RESERVE counting 0.001 1000000 COUNTING"),
        ("cuckoo", "CF.RESERVE cuckoo 1000000 ERROR 0.001"),
    ] {
        client.run(reserve).assert_ok();
        let bytes = client.run(&format!("BF.STATS {kind}")).field("bytes").int();
        assert_eq!(row(&report, 0, kind)[2], mebibytes(bytes), "{kind}");
    }
    client.count("BF.MADD bloom", &items("in", 0..2_000_000));
    let grown = client.run("BF.STATS bloom").field("bytes").int();
    assert_eq!(row(&report, 1, "bloom")[0], mebibytes(grown));
}

#[test]
fn memory_is_solved_for_the_items_or_the_rate() {
    let (most_items, lowest_rate) =
        (size("--memory 64mb --error 0.1%"), size("--memory 64mb --items 10M"));
    for kind in KINDS {
        let fits = |items, rate| {
            let forecast = Blueprint::of_kind(kind, items, rate).and_then(|it| it.forecast(items));
            forecast.is_ok_and(|full| full.bytes <= 64 << 20)
        };
        let items: u64 = row(&most_items, 0, kind.name())[0].replace(',', "").parse().unwrap();
        assert!(fits(items, 0.001) && !fits(items + items / 1000, 0.001), "{kind:?}: {items}");

        let printed = row(&lowest_rate, 0, kind.name())[1];
        let rate: f64 = printed.replace('%', "e-2").parse().unwrap();
        assert!(fits(10_000_000, rate) && !fits(10_000_000, rate * 0.8), "{kind:?}: {printed}");
    }
    assert_eq!(row(&size("--memory 8mb --items 10M"), 0, "counting"), ["none fits"]);
}

#[test]
fn what_cannot_be_answered_is_refused_with_its_cause() {
    for (args, cause) in [
        ("--error 1%", "--items"),
        ("--items 10m", "write M for million"),
        ("--items -5", "negative"),
        ("--items 10M --error 5", "write 5%"),
        ("--items 10M --error 1e-40", "at least 1e-30"),
        ("--memory 1mb --error 1e-40", "at least 1e-30"),
        ("--items 18446744073709551615", "too large"),
        ("--memory 64parsecs", "kb, mb or gb"),
        ("--memory mb", "like 64mb"),
        ("--memory 2", "fits"),
        ("--memory 1kb --items 1B", "fits"),
        ("--memory 1mb --items 1k --error 1%", "two of"),
    ] {
        let output = binary().arg("size").args(args.split(' ')).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)), "{args}: {message}");
        assert!(message.contains(cause) && output.stdout.is_empty(), "{args}: {message}");
    }
}

#[test]
fn extreme_questions_are_answered() {
    assert!(row(&size("--items 1k --error 1e-20"), 0, "cuckoo")[0].contains("at least 1e-12"));
    for args in
        ["--items 1 --error 99%", "--items 100B", "--memory 1e30gb", "--memory 1gb --items 1"]
    {
        assert_eq!(row(&size(args), 0, "bloom").len(), 7, "{args}");
    }
}

fn digests(filter: &Filter, numbers: std::ops::Range<u64>) -> Vec<Digest> {
    numbers.map(|number| filter.hasher().digest(&number.to_le_bytes())).collect()
}

/// A filter with `items` in it, and the time. A window gets that many an hour until all five of its
/// generations are full.
fn filled(kind: FilterKind, capacity: u64, rate: f64, items: u64) -> (Filter, u64) {
    let mut filter = Blueprint::of_kind(kind, capacity, rate).unwrap().build().unwrap();
    let (rounds, each) = if kind == FilterKind::Window { (5, items / 4) } else { (1, items) };
    let mut now = 0;
    for round in 0..rounds {
        now = HOUR + round * HOUR / 4;
        for batch in digests(&filter, round * each..(round + 1) * each).chunks(BATCH) {
            filter.add_growing(batch, AddOptions { now, ..AddOptions::default() }).unwrap();
        }
    }
    (filter, now)
}

#[test]
fn forecasts_agree_with_filled_filters() {
    const CAPACITY: u64 = 40_000;
    const LOOKUPS: u64 = 1_000_000;
    for (kind, rate) in KINDS.into_iter().flat_map(|kind| [(kind, 0.05), (kind, 0.002)]) {
        for items in [CAPACITY * 3 / 4, CAPACITY, CAPACITY * 2, CAPACITY * 10] {
            let forecast =
                Blueprint::of_kind(kind, CAPACITY, rate).unwrap().forecast(items).unwrap();
            let (filter, now) = filled(kind, CAPACITY, rate, items);
            let case = format!("{kind:?} at {rate} with {items}: {forecast:?}");
            assert_eq!(filter.summary().layers, forecast.layers, "{case}");
            assert_eq!(filter.array_lengths().iter().sum::<usize>(), forecast.bytes, "{case}");
            if let Some(first) = filter.layers().first() {
                assert_eq!(first.probes, forecast.probes, "{case}");
            }

            let strangers = digests(&filter, u64::MAX - LOOKUPS..u64::MAX);
            let maybes = strangers.chunks(BATCH).map(|batch| filter.check(batch, now).count_ones());
            let (measured, expected) =
                (f64::from(maybes.sum::<u32>()), forecast.error_rate * LOOKUPS as f64);
            let tolerance = 0.05 * expected + 4.0 * expected.sqrt();
            assert!((measured - expected).abs() < tolerance, "{case}: {measured} false positives");
        }
    }
}

#[test]
fn a_filter_that_cannot_grow_is_forecast_to_refuse() {
    let params = BloomParams { scaling: false, ..BloomParams::new(1000, 0.01) };
    let blueprint = Blueprint::bloom(params).unwrap();
    assert!(matches!(blueprint.forecast(1000), Ok(Forecast { layers: 1, .. })));
    assert_eq!(blueprint.forecast(2000), Err(FilterError::Full));
    assert_eq!(
        blueprint.build().unwrap().insert_many(&items("in", 0..2000)),
        Err(FilterError::Full)
    );
}
