//! The core of oncekey: every decision about keys, requests and records.
//!
//! # Glossary
//!
//! - **storage key**: a scope and a key joined into one string.
//! - **row key**: the storage key as one backend files it, perhaps hashed.
//! - **fingerprint**: the digests of a request, and who sent it. It tells a retry from a reused key.
//! - **record**: what a key holds: a reservation, an answer, or the fact that the answer is lost.
//! - **cells**: a record in stored form, as four texts. **Packed**, they are one text.
//! - **lease**: the time during which a reservation blocks duplicates.
//! - **retention**: the time after the lease during which the key is remembered as abandoned.
//! - **token**: proof of owning a reservation.
//! - **journal**: the steps of a run, which its reservation holds.
//! - **verdict**: what a found record means for the request that found it.

// Cargo's test build registers no napi exports, so what only they call looks unused there.
#![cfg_attr(test, allow(dead_code))]

mod error;
mod fingerprint;
mod headers;
mod key;
mod node;
#[cfg(test)]
mod properties;
mod record;
mod replay;
mod run;
mod seal;
mod steps;
mod store;
