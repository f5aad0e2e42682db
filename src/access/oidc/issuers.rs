//! Which issuer a token belongs to, and the tokens that were verified already.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::cluster::ServiceAccounts;
use super::{Verified, Verifier, parse};
use crate::model::{Caller, Code, Problem, now};

const REMEMBERED_TOKENS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

pub struct Issuers {
    /// The company's identity provider.
    pub company: Option<Arc<Verifier>>,
    cluster: Option<ServiceAccounts>,
    /// By the token's hash.
    verified: Mutex<LruCache<String, Verified>>,
}

impl Issuers {
    /// `None` without either.
    pub fn new(company: Option<Arc<Verifier>>, cluster: Option<ServiceAccounts>) -> Option<Self> {
        (company.is_some() || cluster.is_some()).then(|| Self {
            company,
            cluster,
            verified: Mutex::new(LruCache::new(REMEMBERED_TOKENS)),
        })
    }

    /// The caller of a token that was verified before and still holds.
    pub fn remembered(&self, hash: &str) -> Option<Arc<Caller>> {
        let mut verified = self.verified.lock();
        let known = verified.get(hash)?;
        (now() < known.expires_at && known.under.is_current()).then(|| known.caller.clone())
    }

    /// The token's claims only choose the issuer. That issuer's keys, audience and roles then decide alone.
    pub async fn admit(&self, token: &str, hash: String) -> Result<Arc<Caller>, Problem> {
        let jwt = parse(token)?;
        // The cluster may be the company's provider too, under another audience.
        let is_the_clusters = |cluster: &&ServiceAccounts| {
            self.company.as_ref().is_none_or(|company| {
                ServiceAccounts::is_claimed_by(&jwt)
                    && (cluster.is_audience_of(&jwt) || !company.is_issuer_of(&jwt))
            })
        };
        let verified = match (self.cluster.as_ref().filter(is_the_clusters), &self.company) {
            (Some(cluster), _) => cluster.verify(&jwt).await?,
            (None, Some(company)) => company.verify(&jwt).await?,
            (None, None) => return Err(Problem::new(Code::UNAUTHENTICATED, "No issuer is set up.")),
        };
        let caller = verified.caller.clone();
        self.verified.lock().put(hash, verified);
        Ok(caller)
    }
}
