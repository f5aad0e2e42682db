//! Message authentication and encryption under the key that all nodes share.

use arc_swap::ArcSwap;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;

/// 96 bits: a guess can only be tried online.
pub const TAG_BYTES: usize = 12;

pub struct Signer(ArcSwap<hmac::Key>);

impl Signer {
    pub fn new(key: &[u8]) -> Self {
        Self(ArcSwap::from_pointee(hmac::Key::new(hmac::HMAC_SHA256, key)))
    }

    pub fn replace_with(&self, other: Self) {
        self.0.store(other.0.into_inner());
    }

    /// The MAC of a list of fields, of which the first names the purpose.
    pub fn digest<const N: usize>(&self, fields: &[&[u8]]) -> [u8; N] {
        let mut context = hmac::Context::with_key(&self.0.load());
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

    /// Encrypts `plain` for the `fields`, of which the first names the purpose. The same input gives the same output.
    pub fn seal(&self, fields: &[&[u8]], plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = self.digest(&[b"nonce", &self.digest::<32>(fields), plain]);
        let mut sealed = plain.to_vec();
        self.cipher(fields)
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .expect("the text is far below the cipher's limit");
        sealed.extend(nonce);
        sealed
    }

    /// `None` unless it was sealed for these very fields.
    pub fn open(&self, fields: &[&[u8]], sealed: &[u8]) -> Option<Vec<u8>> {
        let (text, nonce) = sealed.split_last_chunk::<NONCE_LEN>()?;
        let (mut text, nonce) = (text.to_vec(), Nonce::assume_unique_for_key(*nonce));
        Some(self.cipher(fields).open_in_place(nonce, Aad::empty(), &mut text).ok()?.to_vec())
    }

    fn cipher(&self, fields: &[&[u8]]) -> LessSafeKey {
        let key: [u8; 32] = self.digest(&[b"key", &self.digest::<32>(fields)]);
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key).expect("the key has the cipher's length"))
    }
}
