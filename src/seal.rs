//! Encryption of one cell, and keyed fingerprints.
//!
//! A sealed cell is `sealed1.<b|u>.<secret id>.<base64 of nonce and ciphertext>`, where `b` says
//! that it is bound to its place.

use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use hmac::{Mac, SimpleHmac};
use sha3::Sha3_256;
use zeroize::Zeroizing;

use crate::error::{Error, Result};

const VERSION: &str = "sealed1";
const NONCE_BYTES: usize = 24;
const MIN_SECRET_BYTES: usize = 32;

type Hmac = SimpleHmac<Sha3_256>;

/// Where a cell belongs.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub table: &'a str,
    pub row_key: &'a str,
    pub column: &'a str,
}

impl Place<'_> {
    /// Only the row key is the client's text, and it holds no NUL.
    fn associated_data(self, bound: bool) -> String {
        if bound {
            [VERSION, self.table, self.row_key, self.column].join("\0")
        } else {
            VERSION.to_owned()
        }
    }
}

/// The sub-keys of one secret. They are zeroed on drop.
pub struct Secret {
    id: String,
    cipher: XChaCha20Poly1305,
    fingerprint_key: Zeroizing<[u8; 32]>,
}

fn hmac(key: &[u8], parts: &[&str]) -> [u8; 32] {
    let mut mac = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
    for part in parts {
        mac.update(part.as_bytes());
    }
    mac.finalize().into_bytes().into()
}

impl Secret {
    pub fn derive(secret: &[u8]) -> Result<Self> {
        if secret.len() < MIN_SECRET_BYTES {
            return Err(Error::option("Option \"secret\" must be at least 32 bytes long"));
        }
        let sub_key = |purpose| Zeroizing::new(hmac(secret, &["oncekey1 ", purpose]));
        Ok(Self {
            id: const_hex::encode(&sub_key("id")[..8]),
            cipher: XChaCha20Poly1305::new((&*sub_key("seal")).into()),
            fingerprint_key: sub_key("fingerprint"),
        })
    }

    /// The row key goes in too, so a reader cannot tell that two rows hold the same request.
    pub fn keyed_fingerprint(&self, row_key: &str, fingerprint: &str) -> String {
        const_hex::encode(hmac(&*self.fingerprint_key, &[row_key, "\0", fingerprint]))
    }

    pub fn seal(&self, place: Place, bound: bool, plain: &[u8]) -> Result<String> {
        let failed = || Error::store("SEAL_FAILED", "the record could not be sealed");
        let mut nonce = XNonce::default();
        getrandom::fill(&mut nonce).map_err(|_| failed())?;
        let aad = place.associated_data(bound);
        let payload = Payload { msg: plain, aad: aad.as_bytes() };
        let ciphertext = self.cipher.encrypt(&nonce, payload).map_err(|_| failed())?;

        let mut cell = [VERSION, if bound { "b" } else { "u" }, &self.id, ""].join(".");
        // The nonce is a whole number of base64 groups, so the two encodings join into one.
        BASE64_STANDARD.encode_string(nonce, &mut cell);
        BASE64_STANDARD.encode_string(ciphertext, &mut cell);
        Ok(cell)
    }
}

/// How a cell was sealed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sealing {
    /// The position of its secret in the list.
    pub secret: usize,
    pub bound: bool,
}

pub fn is_sealed(cell: &str) -> bool {
    cell.starts_with(VERSION)
}

pub fn unseal(secrets: &[Secret], place: Place, cell: &str) -> Result<(Vec<u8>, Sealing)> {
    const CHANGED: Error = Error::Unreadable("a sealed cell was changed, or moved from elsewhere");
    let parts: Vec<_> = cell.splitn(4, '.').collect();
    let [VERSION, binding @ ("b" | "u"), id, encoded] = parts[..] else {
        return Err(CHANGED);
    };
    let secret = secrets
        .iter()
        .position(|secret| secret.id == id)
        .ok_or(Error::Unreadable("it is sealed under a secret that this store was not given"))?;
    let bound = binding == "b";

    let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| CHANGED)?;
    let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>().ok_or(CHANGED)?;
    let aad = place.associated_data(bound);
    let payload = Payload { msg, aad: aad.as_bytes() };
    let plain = secrets[secret].cipher.decrypt(nonce.into(), payload).map_err(|_| CHANGED)?;
    Ok((plain, Sealing { secret, bound }))
}
