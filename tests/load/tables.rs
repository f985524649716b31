//! A column of a CSV or TSV file.

use crate::loader::*;
use crate::support::{Server, items};

const EMAIL: [&str; 2] = ["--column", "email"];

#[test]
fn the_way_a_table_was_saved_does_not_change_its_items() {
    let server = Server::start(&[]);
    let tables = [
        "id,email\n1,a@x\n2,ë@x\n",
        "id\temail\n1\ta@x\n2\të@x",
        "id|email\r1|a@x\r2|ë@x\r",
        "\u{feff}\"EMAIL\";\"sum\"\r\n\"a@x\";1,5\r\n\r\n;\r\n\"ë@x\";2,5\r\n",
        "sep=;\nUsers, by day\n\nid; Email \n1;a@x\n2;ë@x\n",
        "Email\nid,email\n1,a@x\n2,ë@x\n3,\n",
        "All users,,\nid,email,\n1,a@x,\n2,ë@x\n",
        "id,email\n1,a@x,\n2,ë@x,\n",
        "email\na@x\në@x\n",
        "Users, by day\nid,email\n1,a@x\n2,ë@x\n",
        "note,email\n\"one,\n\"\"two\"\"\",a@x\nnote,email\n5\" nail,ë@x\n",
        "Email,email,contact\nno,a@x,email\nno,ë@x,email\n",
    ];
    for table in tables {
        assert_reads(&server, table.as_bytes(), &EMAIL, &["a@x", "ë@x"]);
    }
    let unicode_text = utf16("\u{feff}id\temail\r\n1\ta@x\r\n2\të@x\r\n", u16::to_le_bytes);
    assert_reads(&server, &gzip(unicode_text), &EMAIL, &["a@x", "ë@x"]);
}

#[test]
fn a_long_table_is_read_to_its_end() {
    let (server, users) = (Server::start(&[]), items("user", 0..40_000));
    let rows: String = users.iter().map(|user| format!("\"x,\r\ny\",{user}\r\n")).collect();
    assert_reads(&server, format!("note,email\r\n{rows}").as_bytes(), &EMAIL, &users);
}

#[test]
fn a_padded_or_shielded_value_goes_in_with_every_spelling() {
    let spellings = [
        " a ",
        "a",
        " \"b\"",
        "\"b\"",
        "b",
        "=\"007\"",
        "007",
        "12.0",
        "12",
        "-12345678901234567890.0",
        "-12345678901234567890",
    ];
    let table = b"id, email\n1, a \n2, \"b\"\n3,=\"007\"\n4,12.0\n5,-12345678901234567890.0\n";
    assert_reads(&Server::start(&[]), table, &EMAIL, &spellings);
}

#[test]
fn in_a_single_column_whatever_may_be_an_item_goes_in() {
    let table = b"first\nemail\nada\nemail\n";
    assert_reads(&Server::start(&[]), table, &EMAIL, &["first", "ada", "email"]);
}

#[test]
fn a_table_whose_items_are_in_doubt_is_refused_with_the_line() {
    let server = Server::start(&[]);
    let cases: [(&[u8], &str); 17] = [
        (b"email\na\nb\nEmail; c\nd;e\n", "line 1 or line 4"),
        (b"email\nemail,\nc\n", "line 1 or line 2"),
        (b"address,channel\na,email\nb,email\n", "line 1 or line 2"),
        (b"email,note\na,x\nb;y\n", "line 3 has 1 fields"),
        (b"id,mail\n1,a\n", "no header with a column named \"email\""),
        (b"email,email\na,b\n", "several columns"),
        (b"Sorted by,email\nemail,id\na,1\n", "line 1 or line 2"),
        (b"name,email\r\nAl,a\r\n\r\nSmith, John,b\r\n", "line 4 has 3 fields"),
        (b"name,email,note\nAl,a,\nSmith, John,b,\n", "line 3 has 4 fields"),
        (b"name,email,note\nSmith, John,b,\nAl,a,\n", "line 3 has 3 fields"),
        (b"name,email,note\nAl,a,x\nb,x\n", "line 3 has 2 fields"),
        (b"email,note\na,\"open\nb,x\n", "line 2 has a stray quotation mark"),
        (b"email,note\na,\"open\nb,x\nc,\"y\"\n", "line 2 has a stray quotation mark"),
        (b"id,email\n1,a\nemail,id\nb,2\n", "line 1 or line 3"),
        (b"id,email\n1,a\n\n\n\n\n\n\n\n\n\n\nEmail,ID\nb,2\n", "line 13 is a second header"),
        (b"id,email\n1,1.23457E+15\n", "line 2 has a number that a spreadsheet has rounded"),
        (b"id,email\n1,a\n2,\xeb\n", "line 3 is not UTF-8"),
    ];
    for (table, cause) in cases {
        assert_refuses(&server, table, &EMAIL, cause);
    }
}

#[test]
fn flags_settle_what_a_table_leaves_open() {
    let server = Server::start(&[]);
    let long_title = "Title\n".repeat(120) + "id,email\n1,a\n";
    let cases: [(&[u8], &[&str], &str); 5] = [
        (long_title.as_bytes(), &["--header-line", "121"], "a"),
        (b"Sorted by,email\nemail,id\na,1\n", &["--header-line", "2"], "a"),
        (b"id:email\n1:a\n", &["--separator", ":"], "a"),
        (b"email\nSmith, John\n", &["--separator", "tab"], "Smith, John"),
        (b"id\temail\n1\t\"a\n", &["--no-quotes"], "\"a"),
    ];
    for (table, flags, item) in cases {
        assert_reads(&server, table, &[&EMAIL, flags].concat(), &[item]);
    }
}
