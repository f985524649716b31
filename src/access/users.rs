//! All the users of a server.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::User;
use super::user::hash_of;

pub const DEFAULT_USER: &str = "default";

/// By name. The default user is always among them.
#[derive(Clone, Debug, PartialEq)]
pub struct Users(Arc<BTreeMap<String, Arc<User>>>);

impl Default for Users {
    fn default() -> Self {
        let user = Arc::new(User::almighty(DEFAULT_USER));
        Self(Arc::new([(DEFAULT_USER.into(), user)].into()))
    }
}

impl Users {
    pub fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.0.get(str::from_utf8(name).ok()?)
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.0[DEFAULT_USER]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.0.values()
    }

    pub fn insert(&mut self, user: User) {
        Arc::make_mut(&mut self.0).insert(user.name.clone(), Arc::new(user));
    }

    /// Returns whether it went. The default user stays.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let name = str::from_utf8(name).ok().filter(|name| *name != DEFAULT_USER);
        name.is_some_and(|name| Arc::make_mut(&mut self.0).remove(name).is_some())
    }

    /// Whether a client is the default user without logging in.
    pub fn are_open(&self) -> bool {
        self.default_user().is_on && self.default_user().needs_no_password
    }

    pub fn log_in(&self, name: &[u8], password: &[u8]) -> Option<&Arc<User>> {
        // Hashed first, so that the time taken shows neither the password's length nor who exists.
        let hash = hash_of(password);
        self.get(name).filter(|user| (user.has_hash(&hash) || user.needs_no_password) && user.is_on)
    }

    /// What `requirepass` does.
    pub fn set_default_password(&mut self, password: Option<&str>) {
        let mut user = User::clone(self.default_user());
        user.hashes = Vec::from_iter(password.map(|password| hash_of(password.as_bytes())));
        user.needs_no_password = password.is_none();
        self.insert(user);
    }
}
