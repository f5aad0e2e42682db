//! The API tokens, kept in memory so that they work while the database is away.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use compact_str::CompactString;
use parking_lot::RwLock;
use ring::rand::{SystemRandom, generate};

use crate::model::{Caller, Code, Identity, Problem, Time, TokenRecord, now};

/// A fresh token. The prefix lets secret scanners know it.
pub fn new_secret() -> String {
    format!("callsign_{}", random_hex())
}

pub(super) fn random_hex() -> String {
    let bytes: [u8; 32] = generate(&SystemRandom::new()).expect("the system supplies random bytes").expose();
    hex::encode(bytes)
}

#[derive(Default)]
pub struct Keyring(RwLock<Keys>);

#[derive(Default)]
struct Keys {
    by_id: BTreeMap<CompactString, TokenRecord>,
    by_hash: HashMap<String, (Arc<Caller>, Option<Time>)>,
}

impl Keyring {
    pub fn set(&self, id: &str, record: Option<TokenRecord>) {
        self.0.write().set(id, record);
    }

    pub fn replace(&self, tokens: Vec<(CompactString, TokenRecord)>) {
        let mut keys = Keys::default();
        tokens.into_iter().for_each(|(id, record)| keys.set(&id, Some(record)));
        *self.0.write() = keys;
    }

    pub fn get(&self, id: &str) -> Option<TokenRecord> {
        self.0.read().by_id.get(id).cloned()
    }

    pub fn all(&self) -> Vec<(CompactString, TokenRecord)> {
        self.0.read().by_id.clone().into_iter().collect()
    }

    pub(super) fn caller(&self, hash: &str) -> Result<Arc<Caller>, Problem> {
        let refuse =
            |cause: &str| Problem::new(Code::UNAUTHENTICATED, format!("{cause} Ask an admin for a new one."));
        match self.0.read().by_hash.get(hash) {
            Some((_, Some(expiry))) if *expiry <= now() => {
                Err(refuse(&format!("The token expired at {expiry}.")))
            }
            Some((caller, _)) => Ok(caller.clone()),
            None => Err(refuse("The token is not known here: it is mistyped or was revoked.")),
        }
    }
}

impl Keys {
    fn set(&mut self, id: &str, record: Option<TokenRecord>) {
        if let Some(old) = self.by_id.remove(id) {
            self.by_hash.remove(&old.hash);
        }
        if let Some(record) = record {
            let caller = Caller {
                identity: Identity::Token { id: id.into(), name: record.name.as_str().into() },
                grants: vec![record.grant.clone()],
            };
            self.by_hash.insert(record.hash.clone(), (Arc::new(caller), record.expires_at));
            self.by_id.insert(id.into(), record);
        }
    }
}
