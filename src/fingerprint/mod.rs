//! What tells a retry from a reused key.
//!
//! A request has up to three digests. Rule 1 fills a record's fingerprint cell, which is all that
//! release 0.1.0 reads. Rule 2 sees more differences and ignores more spellings. Rule 3 differs from
//! it only for class instances, whose names it ignores. The newest that both sides have decides.
//! Stored records hold all three, so the bytes that any of them hashes can never change.

mod content;
mod cookies;
mod fields;
mod json;
mod multipart;
mod owner;
mod request;

use sha3::{Digest, Sha3_256};
use subtle::ConstantTimeEq;

use crate::error::{Error, Result};
pub use multipart::UploadedFile;
pub use owner::Evidence;
use owner::Likeness;
pub use request::{Body, Request, Shape};

/// The `caller` of an unscoped request that carried no id.
const NO_CALLER: &str = "none";

const BY_GUARD: &str = "guard";
const BY_EXECUTE: &str = "execute";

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
    /// Who sent an unscoped request, as release 0.2.0 sees it: a hash of their id, or `none`.
    pub caller: &'a str,
    /// What reserved the key: `guard` or `execute`. Empty for a caller of `reserve`.
    pub by: &'a str,
    /// Who sent an unscoped request. Where both sides have it, `caller` is ignored.
    pub owner: &'a str,
    /// The digest under rule 3, if that is not the one under rule 2.
    pub members: &'a str,
}

impl<'a> Fingerprint<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut parts = text.splitn(6, '\n');
        let [cell, request, caller, by, owner, members] =
            std::array::from_fn(|_| parts.next().unwrap_or_default());
        Self { cell, request, caller, by, owner, members }
    }

    pub fn to_text(self) -> String {
        if self.is_cell_only() {
            return self.cell.to_owned();
        }
        let parts = [self.cell, self.request, self.caller, self.by, self.owner, self.members];
        let last = parts.iter().rposition(|part| !part.is_empty()).unwrap_or_default();
        parts[..=last.max(2)].join("\n")
    }

    pub fn is_cell_only(self) -> bool {
        self == Self { cell: self.cell, ..Self::default() }
    }

    /// Whether it tells callers or requests apart that its cell alone would not.
    pub fn says_more_than_cell(self) -> bool {
        let others = [self.caller, self.owner, self.members];
        others != [""; 3] || differ(self.request, self.cell) == Some(true)
    }

    /// The parts that release 0.2.0 knows.
    pub fn first_three(self) -> Self {
        Self { by: "", owner: "", members: "", ..self }
    }

    /// Fails if the two are not known to be one caller's one request.
    ///
    /// Another caller is told nothing of the request. One who may be the same person is told to
    /// keep the key only if the request is the same too: another request does need a new key.
    pub fn admit(self, other: Self) -> Result<()> {
        let have_owners = !self.owner.is_empty() && !other.owner.is_empty();
        let likeness = have_owners.then(|| owner::likeness(self.owner, other.owner));
        if likeness == Some(Likeness::Other) {
            return Err(Error::OtherCaller);
        }
        if differ(self.by, other.by) == Some(true)
            || (!have_owners && differ(self.caller, other.caller) == Some(true))
            || self.is_another_request(other)
        {
            return Err(Error::Mismatch);
        }
        if likeness == Some(Likeness::Unsure) {
            return Err(Error::UnsureCaller);
        }
        Ok(())
    }

    fn is_another_request(self, other: Self) -> bool {
        // Plain data has no third digest, since it would be the second.
        let plain_equals =
            |one: Self, plain: Self| differ(one.members, plain.request) == Some(false);
        differ(self.members, other.members)
            .or_else(|| (plain_equals(self, other) || plain_equals(other, self)).then_some(false))
            .or_else(|| differ(self.request, other.request))
            .or_else(|| differ(self.cell, other.cell))
            .unwrap_or(false)
    }
}

fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

/// `None` unless both are there to compare.
fn differ(one: &str, other: &str) -> Option<bool> {
    (!one.is_empty() && !other.is_empty()).then(|| !is_same(one, other))
}

/// `sender` with the digests of what a caller of `execute` gave, which has no method or URL.
/// `members` is its JSON with what its class instances keep from `JSON.stringify`.
pub fn of_ref(
    sender: &str,
    content: &[u8],
    is_json: bool,
    members: Option<&[u8]>,
) -> Result<String> {
    let content_type = if is_json { "application/json" } else { "" };
    let digest = |bytes| content::by_type(content_type, bytes).map(|it| it.0.digest("", b""));
    let members = &members.map(digest).transpose()?.unwrap_or_default();
    Ok(Fingerprint { cell: &digest(content)?, members, ..Fingerprint::parse(sender) }.to_text())
}

/// A fingerprint that says only what reserved the key.
pub fn of_sender(is_guard: bool) -> String {
    let by = if is_guard { BY_GUARD } else { BY_EXECUTE };
    Fingerprint { by, ..Fingerprint::default() }.to_text()
}

/// One that says who sent an unscoped request. `earlier_id` is the id that release 0.2.0 finds.
pub fn of_caller(key: &str, earlier_id: &str, evidence: Evidence) -> String {
    let (caller, owner) = (&caller_part(earlier_id), &evidence.to_owner(key));
    Fingerprint { caller, by: BY_GUARD, owner, ..Fingerprint::default() }.to_text()
}

fn caller_part(id: &str) -> String {
    if id.is_empty() {
        return NO_CALLER.to_owned();
    }
    const_hex::encode(Sha3_256::new_with_prefix("oncekey1 caller ").chain_update(id).finalize())
}

/// Appends `bytes` behind their length (LEB128), so that no field can run into the next.
pub fn push_field(output: &mut Vec<u8>, bytes: &[u8]) {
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
            ("a\nx\n\n\n\nm", "b\ny\n\n\n\nm", false),
            ("a\nx\n\n\n\nm", "a\nx\n\n\n\nn", true),
            ("a\nx\n\n\n\nm", "a\nx\n", false),
            ("a\nx\n\n\n\nm", "a\nm\n", false),
            ("a\nx\n\n\n\nm", "a\ny\n", true),
            ("\n\n\nguard", "\n\n\nexecute", true),
            ("\n\n\nguard", "", false),
            ("a\nx\nada\nguard\n1....", "a\nx\nnone\nguard\n1....", false),
            ("a\nx\nada\nguard\n1....", "a\nx\nnone", true),
        ] {
            let (one, other) = (Fingerprint::parse(one), Fingerprint::parse(other));
            assert_eq!(
                [one.admit(other), other.admit(one)].map(|it| it.is_err()),
                [expected; 2],
                "{one:?}"
            );
        }
    }
}
