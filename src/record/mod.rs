//! What a key holds, and the forms it is stored in. `docs/formats.md` describes each.

mod cells;
mod codec;
pub mod foreign;
mod head;
mod tenant;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::headers;
pub use cells::Cells;
pub use codec::{Codec, Protection};

const MALFORMED: Error = Error::Unreadable("it is not in the shape that its store promises");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Reserved, with no answer yet.
    Pending,
    /// What a handler returned to `execute`.
    Value,
    /// An HTTP response.
    Response,
    /// The work ran and its answer is lost.
    Unavailable,
}

impl Kind {
    /// The `status_code` of a record that is not a response.
    pub fn nominal_status(self) -> u16 {
        match self {
            Self::Pending => 0,
            Self::Value | Self::Response => 200,
            Self::Unavailable => 410,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record<'a> {
    pub kind: Kind,
    pub status: u16,
    /// The text of a `Fingerprint`. Empty if the request had none.
    pub fingerprint: &'a str,
    /// JSON: a response's headers, or a value's metadata. Empty if there is none.
    pub head: Cow<'a, str>,
    /// A response's bytes, or a value's JSON.
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// A record with no content.
    pub fn marker(kind: Kind, fingerprint: &'a str) -> Self {
        let status = kind.nominal_status();
        Self { kind, status, fingerprint, head: Cow::Borrowed(""), body: &[] }
    }

    pub fn value(fingerprint: &'a str, json: &'a str, metadata: &'a str) -> Self {
        Self {
            head: metadata.into(),
            body: json.as_bytes(),
            ..Self::marker(Kind::Value, fingerprint)
        }
    }

    /// Headers that must not be replayed are dropped here, so they are never stored.
    pub fn response(fingerprint: &'a str, status: u16, head: &str, body: &'a [u8]) -> Result<Self> {
        let head = headers::replayable(head, !body.is_empty())
            .filter(|_| (100..1000).contains(&status))
            .ok_or(Error::Unreadable("its status or headers are not valid HTTP"))?;
        Ok(Self { kind: Kind::Response, status, fingerprint, head: head.into(), body })
    }
}
