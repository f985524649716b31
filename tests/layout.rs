//! Imports point down the table in docs/architecture.md, and the pure modules stay pure.

use std::path::{Path, PathBuf};

/// From the top. A module may import only from the rows after its own.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["server"],
    &["replication"],
    &["commands"],
    &["engine"],
    &["node"],
    &["failover"],
    &["guard"],
    &["persist"],
    &["keyspace"],
    &["config"],
    &["access"],
    &["sketch"],
    &["filter", "resp"],
];

const IO_AND_CLOCKS: &[&str] = &["std::fs", "std::net", "tokio", "Instant", "SystemTime", "log::"];

/// What a module must not even mention.
const BANNED: &[(&str, &[&str])] = &[
    ("access", IO_AND_CLOCKS),
    ("failover", IO_AND_CLOCKS),
    ("failover", &["crate::resp", "crate::persist", "crate::keyspace", "std::thread"]),
    ("filter", IO_AND_CLOCKS),
    ("guard", &["crate::resp"]),
    ("sketch", IO_AND_CLOCKS),
    ("sketch", &["crate::resp", "fastrand::u"]),
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each line of code under `path`, with its file.
fn code(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| code(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    lines.map(|line| (path.into(), line.into())).collect()
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|modules| modules.contains(&module))
}

#[test]
fn imports_point_down() {
    let entries = source().read_dir().unwrap().map(|entry| entry.unwrap().path());
    for directory in entries.filter(|path| path.is_dir()) {
        let module = directory.file_name().unwrap().to_str().unwrap();
        let own = layer_of(module).unwrap_or_else(|| panic!("{module} has no place in the table"));
        for (file, line) in code(&directory) {
            for path in line.split("crate::").skip(1) {
                let imported = path.split(|c: char| !c.is_ascii_lowercase()).next().unwrap();
                let is_allowed = imported == module || layer_of(imported) > Some(own);
                assert!(is_allowed, "{} imports from above: {line}", file.display());
            }
        }
    }
}

#[test]
fn the_pure_modules_know_no_clock_socket_or_protocol() {
    for (module, banned) in BANNED {
        for (file, line) in code(&source().join(module)) {
            assert!(!banned.iter().any(|word| line.contains(word)), "{}: {line}", file.display());
        }
    }
}
