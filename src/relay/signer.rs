//! Message authentication under the key that all nodes share.

use ring::hmac;

/// 96 bits: a guess can only be tried online.
pub const TAG_BYTES: usize = 12;

pub struct Signer(hmac::Key);

impl Signer {
    pub fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    /// The MAC of a list of fields, of which the first names the purpose.
    pub fn digest<const N: usize>(&self, fields: &[&[u8]]) -> [u8; N] {
        let mut context = hmac::Context::with_key(&self.0);
        for field in fields {
            context.update(&(field.len() as u32).to_be_bytes());
            context.update(field);
        }
        let digest = context.sign();
        std::array::from_fn(|at| digest.as_ref()[at])
    }

    pub fn tag(&self, fields: &[&[u8]]) -> [u8; TAG_BYTES] {
        self.digest(fields)
    }

    /// Takes the same time wherever a wrong tag differs.
    pub fn verifies(&self, fields: &[&[u8]], tag: &[u8]) -> bool {
        let difference = self.tag(fields).iter().zip(tag).fold(0, |bits, (own, given)| bits | (own ^ given));
        tag.len() == TAG_BYTES && std::hint::black_box(difference) == 0
    }
}
