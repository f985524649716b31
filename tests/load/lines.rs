//! Files with one item a line.

use std::fs;

use crate::loader::*;
use crate::support::{Server, items};

const NAMES: [&str; 3] = ["alice", "zoë", "bob smith"];

#[test]
fn the_way_a_file_was_saved_does_not_change_its_items() {
    let server = Server::start(&[]);
    let marked = "\u{feff}alice\r\nzoë\r\nbob smith\r\n";
    let texts = [
        "alice\nzoë\nbob smith\n",
        "alice\nzoë\nbob smith",
        "alice\rzoë\rbob smith\r",
        "\n\nalice\n \t\nzoë\r\n\r\nbob smith\n\n\x1a",
        marked,
    ];
    let encoded = [
        utf16(marked, u16::to_le_bytes),
        utf16(marked, u16::to_be_bytes),
        gzip(utf16(marked, u16::to_le_bytes)),
        [gzip("alice\n"), gzip("zoë\nbob smith\n")].concat(),
    ];
    for contents in texts.map(Vec::from).iter().chain(&encoded) {
        assert_reads(&server, contents, &[], &NAMES);
    }
    assert_reads(&server, b"alice\nzo\xeb\nbob smith\n", &["--encoding", "latin1"], &NAMES);
    assert_reads(&server, marked.as_bytes(), &["--encoding", "latin1"], &NAMES);
}

#[test]
fn no_item_is_cut_at_the_edge_of_a_buffer() {
    let (server, users) = (Server::start(&[]), items("usér", 0..120_000));
    for ending in ["\n", "\r\n", "\r"] {
        assert_reads(&server, users.join(ending).as_bytes(), &[], &users);
    }
}

#[test]
fn a_line_that_can_be_read_in_two_ways_goes_in_as_both() {
    let server = Server::start(&[]);
    let padded = [" a ", "a", "b\u{a0}", "b", "\u{feff}c", "c"];
    assert_reads(&server, " a \nb\u{a0}\n\u{feff}c\n".as_bytes(), &[], &padded);
    let marked = b"\xef\xbb\xbfzo\xeb";
    assert_reads(&server, marked, &["--raw"], &[&marked[..], b"zo\xeb"]);
    assert_reads(&server, b"a\rb\nc\n", &[], &["a", "b", "a\rb", "c"]);
    assert_reads(&server, b"\xff\0x\r\ny\n", &["--raw"], &[&b"\xff\0x"[..], b"\xff\0x\r", b"y"]);
}

#[test]
fn bytes_that_are_not_text_are_refused_by_line_and_not_shown() {
    let server = Server::start(&[]);
    let late = [as_lines(&items("user", 0..30_000)).as_bytes(), b"secret\xeb\n"].concat();
    let output = assert_refuses(&server, &late, &[], "line 30001 is not UTF-8");
    assert!(!output.contains("secret"), "{output}");
    assert_refuses(&server, &utf16("alice\nbob\n", u16::to_le_bytes), &[], "line 1 is not UTF-8");
    assert_refuses(&server, b"a\n\x81\n", &["--encoding", "shift_jis"], "line 2 is not Shift_JIS");
    assert_refuses(&server, &vec![b'x'; 2 << 20], &[], "line 1 is longer");
}

#[test]
fn a_truncated_gzip_is_refused() {
    let (server, whole) = (Server::start(&[]), gzip(as_lines(&items("user", 0..50_000))));
    for len in [5, whole.len() * 3 / 4, whole.len() - 1] {
        // With a capacity, the fault shows only after items have been sent.
        for args in [&[][..], &["--capacity", "100k"]] {
            assert_refuses(&server, &whole[..len], args, "source: ");
        }
    }
}

#[test]
fn a_table_is_not_taken_for_lines_by_accident() {
    let server = Server::start(&[]);
    let path = server.scratch("Users.CSV");
    fs::write(&path, "1,alice\n").unwrap();
    let path = path.to_str().unwrap();
    Loader::start(&server, &[path]).fails("--column");
    Loader::start(&server, &[path, "--lines"]).succeeds();
    assert_holds(&server, &["1,alice"], "--lines");
}
