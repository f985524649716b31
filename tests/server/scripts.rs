//! What the transcripts do not show of scripts: the sandbox, the limits, and living beside others.

use crate::replicas::{in_sync, replica_of};
use crate::support::{Connection, Reply, Server, items, wait_until};

fn eval(client: &mut Connection, script: &str) -> Reply {
    client.call(&["EVAL", script, "0"])
}

const PATIENT: [&str; 2] = ["--script-time-limit", "600000"];

/// Starts a script that holds the key `k` until it is stopped.
fn spin(server: &Server, command: &str, work: &str) -> Connection {
    let mut spinning = server.connect();
    let mut other = server.connect();
    other.run("CONFIG RESETSTAT").assert_ok();
    let script = format!("redis.call('STRLEN', KEYS[1]) {work}");
    spinning.send(&[command, &script, "1", "k"]).unwrap();
    wait_until("the script is running", || other.info().contains_key("cmdstat_strlen"));
    spinning
}

fn kill(server: &Server, mut spinning: Connection) {
    let mut other = server.connect();
    wait_until("the script can be killed", || !other.run("SCRIPT KILL").is_error());
    spinning.receive().unwrap().assert_error("SCRIPT KILL");
}

#[test]
fn a_script_reaches_nothing_outside_and_leaves_nothing_behind() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for name in [
        "io",
        "os",
        "debug",
        "require",
        "dofile",
        "loadfile",
        "load",
        "loadstring",
        "getfenv",
        "setfenv",
        "newproxy",
        "coroutine",
        "print",
    ] {
        eval(&mut client, &format!("return {name}")).assert_error("nonexistent global");
    }
    for script in [
        "x = 1",
        "redis.call = nil",
        "rawset(_G, 'x', 1)",
        "rawset(string, 'len', 1)",
        "table.insert(math, 1)",
        "_G.redis = 1",
    ] {
        eval(&mut client, script).assert_error("readonly");
    }
    for script in [
        "setmetatable(_G, nil)",
        "getmetatable('').__index.len = nil",
        "return ('').dump(function() end)",
        "\x1bLuaQ",
    ] {
        assert!(eval(&mut client, script).is_error(), "{script}");
    }
    assert_eq!(
        eval(&mut client, "return {('abc'):len(), string.find('a.b', '.', 1, true)}"),
        "[3, 2, 2]"
    );
    assert_eq!(eval(&mut client, "return redis.error_reply('A\\r\\n+OK')"), "-ERR A  +OK");
    assert_eq!(
        eval(&mut client, "return cjson.encode(cjson.decode('{\"a\":[1,2.5,null]}'))"),
        r#""{\"a\":[1,2.5,null]}""#
    );
}

#[test]
fn endless_scripts_are_stopped() {
    let server = Server::start(&["--script-time-limit", "300"]);
    let mut client = server.connect();
    for (script, cause) in [
        ("while true do end", "script-time-limit"),
        ("while true do pcall(function() while true do end end) end", "script-time-limit"),
        (
            "local function spin() while true do end end while true do xpcall(spin, spin) end",
            "script-time-limit",
        ),
        ("return ('a'):rep(200):find('.-.-.-.-.-.-.-.-b')", "script-time-limit"),
        ("while true do string.rep('', 2147483647) end", "script-time-limit"),
    ] {
        eval(&mut client, script).assert_error(cause);
        assert_eq!(eval(&mut client, "return 1"), "1");
    }
}

#[test]
fn runaway_scripts_end_in_an_error() {
    let server = Server::start(&[&PATIENT[..], &["--script-memory-limit", "8mb"]].concat());
    let mut client = server.connect();
    for (script, cause) in [
        ("local t = {} for i = 1, 1e9 do t[i] = ('x'):rep(1000) .. i end", "memory"),
        ("return {unpack({1, 2, 3}, 0, 2147483647)}", "too many results"),
        ("table.insert({}, -2147483647, 1)", "out of bounds"),
        ("return ('x'):rep(1e9)", "memory"),
        ("local function f() return 1 + f() end return f()", "ERR"),
        ("local t = {} t[1] = t return t", "nested too deeply"),
        ("local t = {} t[1] = t return cjson.encode(t)", "excessive nesting"),
        (
            "local text, t = ('x'):rep(1e6), {} for i = 1, 99 do t[i] = text end redis.call('ECHO', unpack(t))",
            "memory",
        ),
        ("local function f(text) return (text:gsub('.', f)) end return f('a')", "stack overflow"),
        ("redis.call('FROBNICATE')", "FROBNICATE"),
        (
            "local text, t = ('1'):rep(1e6), {} for i = 1, 7000 do t[i] = text end math.max(unpack(t))",
            "too long",
        ),
        ("return ('a'):rep(300000):find(('a?'):rep(300000))", "pattern too complex"),
        (&format!("return {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "Error compiling"),
        (
            "local t = {} for i = 1, 60 do t = {t, t} end return cjson.encode({t, ('x'):rep(1e6)})",
            "memory",
        ),
        ("local t = {} for i = 1, 99 do t[i] = t end return cmsgpack.pack(t)", "memory"),
    ] {
        eval(&mut client, script).assert_error(cause);
        assert_eq!(eval(&mut client, "return 1"), "1");
    }
}

#[test]
fn while_a_script_spins_and_others_wait_for_its_key_the_only_worker_still_serves() {
    let mut server = Server::new(&["--script-time-limit", "600000"]);
    server.wrapper = ["env", "TOKIO_WORKER_THREADS=1"].map(String::from).into();
    server.run();
    let (mut spinning, mut other) = (server.connect(), server.connect());
    spinning.send(&["EVAL", "redis.call('GET', KEYS[1]) while true do end", "1", "k"]).unwrap();
    wait_until("the script is running", || other.info().contains_key("cmdstat_get"));
    let mut waiting: Vec<_> = (0..20).map(|_| server.connect()).collect();
    waiting.iter_mut().for_each(|client| client.send(&["INCR", "k"]).unwrap());
    other.run("BGSAVE");
    assert_eq!(other.run("PING"), "+PONG");
    other.run("SCRIPT KILL").assert_ok();
    spinning.receive().unwrap().assert_error("SCRIPT KILL");
    assert_eq!(waiting.iter_mut().map(|client| client.receive().unwrap().int()).max(), Some(20));
    other.run("SCRIPT KILL").assert_error("NOTBUSY");
}

#[test]
fn scripts_are_atomic_even_on_undeclared_keys_and_are_replayed_by_effect() {
    let mut server = Server::start(&[]);
    let script = "local n = tonumber(redis.call('GET', 'n') or 0) redis.call('SET', 'random', math.random(1e9)) return redis.call('SET', 'n', n + 1)";
    std::thread::scope(|scope| {
        for mut client in (0..4).map(|_| server.connect()) {
            scope.spawn(move || (0..300).for_each(|_| eval(&mut client, script).assert_ok()));
        }
    });
    let before = server.connect().run("MGET n random");
    assert_eq!(before.items()[0], "\"1200\"");
    server.crash_and_restart();
    assert_eq!(server.connect().run("MGET n random"), before);
}

#[test]
fn a_read_only_script_cannot_write_and_a_script_selects_only_for_itself() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client
        .call(&["EVAL_RO", "return redis.call('BF.ADD', KEYS[1], 'a')", "1", "f"])
        .assert_error("not allowed from read-only");
    assert_eq!(
        eval(
            &mut client,
            "redis.call('SELECT', 1) redis.call('SET', 'k', 'v') return redis.call('KEYS', '*')"
        ),
        "[\"k\"]"
    );
    assert_eq!(client.run("DBSIZE"), "0");
}

#[test]
fn ordinary_patterns_work_on_long_texts() {
    let server = Server::start(&[]);
    let script = r#"
        local text, words = ('  key_1 = [a(b)c], x^y$ '):rep(500), 0
        for _ in text:gmatch('%f[%w][%w_]+') do words = words + 1 end
        return {
            #text:match('^%s*(.-)%s*$'), select(2, text:gsub('%s+', ' ')), words, text:match('(%w+)_(%d+)%s*=%s*(%b[])', -30),
            (text:find('[^]]+%],?%s+x^y$ $')), (text:find('z+')) or 'none'
        }"#;
    assert_eq!(eval(&mut server.connect(), script), r#"[11997, 2001, 3000, "key", 11970, "none"]"#);
}

#[test]
fn a_scripts_reply_is_held_to_the_output_limit() {
    let server = Server::start(&["--client-output-buffer-limit", "normal 1mb 0 0"]);
    let script = "local status, all = {ok = ('a'):rep(1e5)}, {} for i = 1, 1e6 do all[i] = status end return all";
    eval(&mut server.connect(), script).assert_error("client-output-buffer-limit");
}

#[test]
fn scripts_that_write_and_then_want_each_others_keys_all_finish() {
    const ROUNDS: usize = 40;
    let server = Server::start(&["--appendfsync", "no"]);
    let script =
        "redis.call('INCR', KEYS[1]) for i = 1, 1e5 do end return redis.call('INCR', ARGV[1])";
    std::thread::scope(|scope| {
        for (own, other) in [("a", "b"), ("b", "a")] {
            let mut alone = server.connect();
            scope.spawn(move || {
                (0..ROUNDS).for_each(|_| {
                    assert!(alone.call(&["EVAL", script, "1", own, other]).int() > 0)
                });
            });
            let mut queued = server.connect();
            scope.spawn(move || {
                for _ in 0..ROUNDS {
                    queued.run("MULTI").assert_ok();
                    queued.call(&["EVAL", script, "1", own, other]);
                    assert!(queued.run("EXEC").items()[0].int() > 0);
                }
            });
        }
        let mut reader = server.connect();
        for _ in 0..ROUNDS {
            let both = reader.run("MGET a b");
            assert_eq!(both.items()[0], both.items()[1]);
        }
    });
    assert_eq!(server.connect().run("MGET a b"), r#"["160", "160"]"#);
}

#[test]
fn commands_that_wait_for_a_scripts_key_hold_no_other() {
    let server = Server::start(&PATIENT);
    let spinning = spin(&server, "EVAL", "while true do end");
    let keys = items("key", 0..40);
    let mut mget = vec!["MGET", "k"];
    mget.extend(keys.iter().map(String::as_str));
    let undeclared = ["EVAL", "redis.call('TIME') return redis.call('FLUSHDB')", "0"];
    let mut waiting = [&mget[..], &["FLUSHDB"], &undeclared].map(|command| {
        let mut client = server.connect();
        client.run("SELECT 1").assert_ok();
        client.send(command).unwrap();
        client
    });
    // One key in a thousand shares a stripe with a script's key, and does wait.
    let mut adders: Vec<_> = keys.iter().map(|_| server.connect()).collect();
    let mut other = server.connect();
    wait_until("the other script has begun", || other.info().contains_key("cmdstat_time"));
    for (adder, key) in adders.iter_mut().zip(&keys) {
        adder.send(&["BF.ADD", key, "item"]).unwrap();
    }
    wait_until("the other keys are served", || other.run("DBSIZE").int() >= 37);
    kill(&server, spinning);
    waiting.iter_mut().for_each(|client| assert!(!client.receive().unwrap().is_error()));
}

#[test]
fn a_script_on_a_replica_gives_way_to_the_primarys_changes() {
    let primary = Server::start(&[]);
    let replica = replica_of(primary.port, &PATIENT);
    let mut reader = in_sync(&replica);
    for command in ["EVAL", "EVAL_RO"] {
        let mut spinning = spin(&replica, command, "while true do end");
        primary.connect().call(&["SET", "k", command]).assert_ok();
        spinning.receive().unwrap().assert_error("primary's changes");
        assert_eq!(reader.run("GET k").text(), command);
    }
    eval(&mut reader, "#!lua\nreturn 1").assert_error("READONLY");
    assert_eq!(eval(&mut reader, "#!lua flags=no-writes\nreturn 1"), "1");
}

#[test]
fn long_library_calls_leave_the_worker_and_can_be_stopped() {
    let mut server = Server::new(&PATIENT);
    server.wrapper = ["env", "TOKIO_WORKER_THREADS=1"].map(String::from).into();
    server.run();
    for work in [
        "local json = '[' .. ('1,'):rep(1e5) .. '1]' while true do cjson.decode(json) end",
        "local text = ('a'):rep(1e7) while true do text:upper() end",
        "local text, t = ('a'):rep(1e6), {} for i = 1, 1e6 do t[i] = text end table.sort(t)",
        "local t = {} for i = 1, 40 do t['k' .. i] = 1 end for i = 29, 0, -1 do t[2 ^ i] = 1 end \
         table.foreachi(t, math.randomseed)",
        "local a = ('a'):rep(1e7) local b = a .. 'b' while a < b do end",
    ] {
        kill(&server, spin(&server, "EVAL", work));
    }
    let _spinning = spin(&server, "EVAL", "while true do end");
    server.stop();
}

#[test]
fn the_deepest_nesting_is_an_error_for_the_script_alone() {
    let server = Server::start(&["--script-memory-limit", "16mb", PATIENT[0], PATIENT[1]]);
    let mut client = server.connect();
    let under_library_calls = |work: &str| {
        format!(
            "local function f(n) if n == 0 then {work} end \
             return (string.gsub('a', 'a', function() return f(n - 1) end)) end return f(196)"
        )
    };
    let with_no_memory_left_for_the_error = "local h local function noop() end \
        local function fill() while true do h = {h} end end \
        local function top_up() while true do local x = function() end end end \
        local function f(n) \
          if n < 21000 then pcall(noop) elseif n == 39900 then pcall(fill) pcall(top_up) end \
          return 1 + f(n + 1) \
        end \
        return f(1)";
    for script in [
        &under_library_calls("local t = {} t.a = t return cjson.encode(t)"),
        &under_library_calls(r#"return cjson.decode(('{"a":'):rep(1000))"#),
        &under_library_calls(r"return cmsgpack.unpack(('\145'):rep(1000))"),
        with_no_memory_left_for_the_error,
    ] {
        assert!(eval(&mut client, script).is_error(), "{script}");
        assert_eq!(eval(&mut client, "return 1"), "1");
    }
}

#[test]
fn a_script_does_not_hide_that_its_transactions_reply_overflowed() {
    let server = Server::start(&["--client-output-buffer-limit", "normal 1mb 0 0"]);
    let mut client = server.connect();
    client.run("SETBIT big 16000000 1");
    let commands =
        "MULTI\r\nGET big\r\nEVAL \"return redis.call('incr','n')\" 0\r\nEXEC\r\nPING\r\n";
    client.write(commands.as_bytes()).unwrap();
    let output = client.read_until_closed();
    assert!(output.contains("client-output-buffer-limit") && !output.contains("PONG"), "{output}");
}

#[test]
fn at_maxmemory_a_transaction_or_script_is_all_or_nothing() {
    let server = Server::start(&["--maxmemory", "1mb", "--maxmemory-policy", "noeviction"]);
    let mut client = server.connect();
    let large = "x".repeat(2 << 20);
    let transaction = |client: &mut Connection, value: &str| {
        client.run("MULTI").assert_ok();
        client.run("DEL n");
        client.call(&["SET", "x", value]);
        client.run("EXEC")
    };
    client.run("SET n 1").assert_ok();
    client.call(&["SET", "x", &large]).assert_error("OOM");
    assert_eq!(transaction(&mut client, &large), "[1, +OK]");

    // Now the data is past the limit.
    eval(&mut client, "redis.call('SET', 'n', 1) redis.call('DEL', 'x')").assert_error("OOM");
    eval(&mut client, "#!lua\nreturn 1").assert_error("OOM");
    eval(&mut client, "#!lua flags=allow-oom\nreturn redis.call('SET', 'n', 1)").assert_ok();
    transaction(&mut client, "1").assert_error("EXECABORT");
    assert_eq!(client.run("EXISTS n x"), "2");
    eval(&mut client, "redis.call('DEL', 'n') return redis.call('SET', 'y', 1)").assert_ok();
    client.run("SET z 1").assert_error("OOM");
    client.run("MULTI").assert_ok();
    client.run("DEL x y");
    assert_eq!(client.run("EXEC"), "[2]");

    let endless = "local text = ('x'):rep(1e4) for i = 1, 1e9 do redis.call('SET', i, text) end";
    eval(&mut client, endless).assert_error("OOM");
    assert!(client.run("DBSIZE").int() < 2000);
}

#[test]
fn the_memory_limit_covers_a_scripts_changes_and_all_scripts_together() {
    let server = Server::start(&[&PATIENT[..], &["--script-memory-limit", "32mb"]].concat());
    let mut client = server.connect();
    let rewrite = "local text = ('x'):rep(1e4) while true do redis.pcall('SET', 'one', text) end";
    eval(&mut client, rewrite).assert_error("script-memory-limit");

    let hoard = "local text, t = ('x'):rep(1e4), {} for i = 1, 2000 do t[i] = text .. i end";
    let counted = format!("{hoard} return #t");
    assert_eq!(eval(&mut client, &counted), "2000");
    let holding = format!("{hoard} redis.call('TIME') while true do end");
    let spinning = spin(&server, "EVAL", &holding);
    wait_until("it holds its memory", || client.info().contains_key("cmdstat_time"));
    eval(&mut client, &counted).assert_error("not enough memory");
    assert_eq!(eval(&mut client, "return #('x'):rep(1000)"), "1000");
    kill(&server, spinning);
    assert_eq!(eval(&mut client, &counted), "2000");
}

#[test]
fn a_guard_of_bits_reads_what_it_set_whatever_its_arguments_are() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let set =
        "for _, at in ipairs(ARGV) do redis.call('SETBIT', KEYS[1], bit.band(at, 0xfffff), 1) end";
    let count = "local n = 0 for _, at in ipairs(ARGV) do n = n + redis.call('GETBIT', KEYS[1], bit.band(at, 0xfffff)) end return n";
    client.call(&["EVAL", set, "1", "bits", "7", "900000", "-1"]);
    let offsets = ["7", "8", "900000", "-1", "4294967303"];
    assert_eq!(client.call(&[&["EVAL", count, "1", "bits"], &offsets[..]].concat()), "4");
}

#[test]
fn under_ulimit_scripts_that_allocate_get_an_error() {
    let mut server = Server::new(&[&PATIENT[..], &["--script-memory-limit", "2gb"]].concat());
    let limited = "ulimit -v 500000 && exec \"$0\" \"$@\"";
    server.wrapper =
        ["env", "TOKIO_WORKER_THREADS=2", "sh", "-c", limited].map(String::from).into();
    server.run();
    let mut clients: Vec<_> = (0..4).map(|_| server.connect()).collect();
    let hoard = "local text, t = ('x'):rep(1e5), {} for i = 1, 1e9 do t[i] = text .. i end";
    clients.iter_mut().for_each(|client| client.send(&["EVAL", hoard, "0"]).unwrap());
    clients.iter_mut().for_each(|client| client.receive().unwrap().assert_error("memory"));
    assert_eq!(eval(&mut clients[0], "return 1"), "1");
}

#[test]
fn a_big_number_has_its_own_type_in_resp3() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let script = "return {big_number = '123'}";
    assert_eq!(eval(&mut client, script), "\"123\"");
    client.run("HELLO 3");
    client.send(&["EVAL", script, "0"]).unwrap();
    client.send(&["QUIT"]).unwrap();
    assert_eq!(client.read_until_closed(), "(123\r\n+OK\r\n");
}
