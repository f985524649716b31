//! A network between servers that a test can partition. Each server is reached through a relay,
//! whose port it must announce. As a real cut does, one lets no new connection through, and holds
//! the bytes of the old ones back without closing them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

use super::free_port;

/// The relays' ports of the servers on the far side of the cut. Everyone else is on the near side.
type FarSide = Arc<(Mutex<Vec<u16>>, Condvar)>;

#[derive(Default)]
pub struct Network(FarSide);

impl Network {
    /// Returns the port at which the network has the server that listens on `port`.
    pub fn attach(&self, port: u16) -> u16 {
        let relay = free_port();
        let listener = TcpListener::bind(("127.0.0.1", relay)).unwrap();
        let far_side = Arc::clone(&self.0);
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far_side = Arc::clone(&far_side);
                std::thread::spawn(move || relay_connection(near, port, relay, far_side));
            }
        });
        relay
    }

    /// Cuts these off from all others. With none, it heals the network.
    pub fn cut_off(&self, relays: &[u16]) {
        *self.0.0.lock().unwrap() = relays.into();
        self.0.1.notify_all();
    }
}

/// A server says first of all at which port it can be reached.
fn dialer_of(near: &TcpStream) -> Option<u16> {
    let mut start = [0; 256];
    let len = near.peek(&mut start).ok()?;
    let text = String::from_utf8_lossy(&start[..len]);
    text.split("\r\n").skip_while(|word| *word != "listening-port").nth(2)?.parse().ok()
}

fn relay_connection(near: TcpStream, port: u16, relay: u16, far_side: FarSide) {
    let ends = [dialer_of(&near), Some(relay)];
    let is_cut = |far: &mut Vec<u16>| {
        let [one, other] = ends.map(|end| end.is_some_and(|end| far.contains(&end)));
        one != other
    };
    let wait_for_way = || drop(far_side.1.wait_while(far_side.0.lock().unwrap(), is_cut));
    if is_cut(&mut far_side.0.lock().unwrap()) {
        return;
    }
    let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { return };
    let carry = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        let mut bytes = vec![0; 64 << 10];
        loop {
            let len = from.read(&mut bytes).unwrap_or(0);
            wait_for_way();
            if len == 0 || to.write_all(&bytes[..len]).is_err() {
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| carry(&near, &far));
        carry(&far, &near);
    });
}
