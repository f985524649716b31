//! Who listens to what: channels, patterns of channels, and `MONITOR`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::AHashMap;
use parking_lot::RwLock;

use super::clients::{Client, Clients};
use crate::config::Settings;

type ClientsById = BTreeMap<u64, Arc<Client>>;

/// The clients under each name.
#[derive(Default)]
pub struct Subscribers(pub RwLock<AHashMap<Vec<u8>, ClientsById>>);

impl Subscribers {
    pub fn add(&self, name: &[u8], client: &Arc<Client>) {
        self.0.write().entry(name.into()).or_default().insert(client.id, Arc::clone(client));
    }

    pub fn remove(&self, name: &[u8], client: &Client) {
        let mut names = self.0.write();
        if names
            .get_mut(name)
            .is_some_and(|clients| clients.remove(&client.id).is_some() && clients.is_empty())
        {
            names.remove(name);
        }
    }
}

#[derive(Default)]
pub struct Monitors {
    clients: RwLock<ClientsById>,
    any: AtomicBool,
}

impl Monitors {
    pub fn set(&self, client: &Arc<Client>, monitoring: bool) {
        let mut clients = self.clients.write();
        if monitoring {
            clients.insert(client.id, Arc::clone(client))
        } else {
            clients.remove(&client.id)
        };
        self.any.store(!clients.is_empty(), Relaxed);
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn deliver(&self, all: &Clients, line: &[u8], settings: &Settings) {
        self.clients.read().values().for_each(|client| all.deliver(client, line, settings));
    }
}
