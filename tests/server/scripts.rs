//! What the transcripts do not show of scripts: the sandbox, the limits, and living beside others.

use crate::support::{Connection, Reply, Server, wait_until};

fn eval(client: &mut Connection, script: &str) -> Reply {
    client.call(&["EVAL", script, "0"])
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
    assert_eq!(eval(&mut client, "return redis.error_reply('A\\r\\n+OK')"), "-A  +OK");
    assert_eq!(
        eval(&mut client, "return cjson.encode(cjson.decode('{\"a\":[1,2.5,null]}'))"),
        r#""{\"a\":[1,2.5,null]}""#
    );
}

#[test]
fn runaway_scripts_end_in_an_error() {
    let server = Server::start(&["--script-time-limit", "300", "--script-memory-limit", "8mb"]);
    let mut client = server.connect();
    for (script, cause) in [
        ("while true do end", "script-time-limit"),
        ("while true do pcall(function() while true do end end) end", "script-time-limit"),
        (
            "local function spin() while true do end end while true do xpcall(spin, spin) end",
            "script-time-limit",
        ),
        ("local t = {} for i = 1, 1e9 do t[i] = ('x'):rep(1000) .. i end", "memory"),
        ("return ('a'):rep(200):find('.-.-.-.-.-.-.-.-b')", "script-time-limit"),
        ("return {unpack({1, 2, 3}, 0, 2147483647)}", "too many results"),
        ("table.insert({}, -2147483647, 1)", "out of bounds"),
        ("while true do string.rep('', 2147483647) end", "script-time-limit"),
        ("return ('x'):rep(1e9)", "memory"),
        ("local function f() return 1 + f() end return f()", "ERR"),
        ("local t = {} t[1] = t return t", "nested too deeply"),
        ("local t = {} t[1] = t return cjson.encode(t)", "too deep"),
        ("return ('a'):rep(300000):find(('a?'):rep(300000))", "pattern too complex"),
        (&format!("return {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "Error compiling"),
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
    other.call(&["EVAL", "return redis.call('GET', 'k')", "0"]).assert_error("TRYAGAIN");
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
