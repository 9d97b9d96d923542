//! What tells a retry from a reused key.
//!
//! A request has two digests. Rule 1 fills a record's fingerprint cell, which is all that release
//! 0.1.0 reads. Rule 2 sees more differences and ignores more spellings, and it decides wherever
//! both sides have it. Stored records hold both, so the bytes that either hashes can never change.

mod content;
mod fields;
mod json;
mod multipart;
mod request;

use sha3::{Digest, Sha3_256};
use subtle::ConstantTimeEq;

use crate::error::Result;
pub use multipart::UploadedFile;
pub use request::{Body, Request, Shape};

/// The `caller` of an unscoped request that carried no id.
const NO_CALLER: &str = "none";

/// The parts of a fingerprint. Each is empty if there is none, and is then not compared.
///
/// Outside this type a fingerprint is one opaque text: the parts joined by newlines, which no cell
/// can hold, or the cell alone if there is nothing else.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fingerprint<'a> {
    /// The digest under rule 1.
    pub cell: &'a str,
    /// The digest under rule 2.
    pub request: &'a str,
    /// Who sent an unscoped request: a hash of their id, or `none`.
    pub caller: &'a str,
}

impl<'a> Fingerprint<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut parts = text.splitn(3, '\n');
        let mut part = || parts.next().unwrap_or_default();
        Self { cell: part(), request: part(), caller: part() }
    }

    pub fn to_text(self) -> String {
        if self.is_cell_only() {
            return self.cell.to_owned();
        }
        [self.cell, self.request, self.caller].join("\n")
    }

    pub fn is_cell_only(self) -> bool {
        self.request.is_empty() && self.caller.is_empty()
    }

    pub fn has_caller_id(self) -> bool {
        !self.caller.is_empty() && self.caller != NO_CALLER
    }

    /// Whether the two are known to belong to different requests or different callers.
    pub fn contradicts(self, other: Self) -> bool {
        let differ = |one: &str, other: &str| {
            let is_comparable = !one.is_empty() && !other.is_empty();
            is_comparable.then(|| bool::from(one.as_bytes().ct_ne(other.as_bytes())))
        };
        let requests =
            differ(self.request, other.request).or_else(|| differ(self.cell, other.cell));
        requests == Some(true) || differ(self.caller, other.caller) == Some(true)
    }
}

/// The fingerprint that a caller of `execute` gave: rule 1, with no method or URL.
pub fn of_ref(content: &[u8], is_json: bool) -> Result<String> {
    let content_type = if is_json { "application/json" } else { "" };
    Ok(content::by_type(content_type, content)?.0.digest("", b""))
}

/// The fingerprint of a request of which only the sender is compared.
pub fn of_caller(id: &str) -> String {
    Fingerprint { caller: &caller_part(id), ..Fingerprint::default() }.to_text()
}

fn caller_part(id: &str) -> String {
    if id.is_empty() {
        return NO_CALLER.to_owned();
    }
    const_hex::encode(Sha3_256::new_with_prefix("oncekey1 caller ").chain_update(id).finalize())
}

/// Appends `bytes` behind their length (LEB128), so that no field can run into the next.
fn push_field(output: &mut Vec<u8>, bytes: &[u8]) {
    let mut length = bytes.len();
    while length >= 0x80 {
        output.push(length.to_le_bytes()[0] | 0x80);
        length >>= 7;
    }
    output.push(length.to_le_bytes()[0]);
    output.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_digest_that_both_have_decides_and_so_does_the_caller() {
        for (one, other, expected) in [
            ("a\nx\n", "b\nx\n", false),
            ("a\nx\n", "a\ny\n", true),
            ("a", "a\ny\nada", false),
            ("a", "b\ny\n", true),
            ("", "b\ny\nada", false),
            ("a\nx\nada", "a\nx\nbob", true),
            ("a\nx\nada", "\n\nnone", true),
            ("a\nx\nada", "a\nx\n", false),
        ] {
            let (one, other) = (Fingerprint::parse(one), Fingerprint::parse(other));
            assert_eq!([one.contradicts(other), other.contradicts(one)], [expected; 2], "{one:?}");
        }
    }
}
