//! The transitions of a key, which every backend makes atomic in its own terms.
//!
//! A reservation expires after its lease and its retention together. Its lease has ended once no
//! more than the retention is left, so one timestamp on the store's clock tells both.

pub mod memory;
pub mod sqlite;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// One call of the driver interface in `lib/drivers/contract.js`. Records are packed cells.
#[derive(Debug, Deserialize)]
#[serde(tag = "op", content = "args", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Op {
    Reserve(Reserve),
    SaveSteps(SaveSteps),
    Complete {
        key: String,
        token: String,
        record: String,
        ttl_ms: u64,
    },
    Release {
        key: String,
        token: String,
        /// The owner that gets the key back, if this one took it over and never started.
        restoring: Option<String>,
    },
    Renew {
        key: String,
        token: String,
        lease_ms: u64,
    },
    Read {
        key: String,
    },
    Forget {
        key: String,
    },
    /// Puts an answer in place of the record `from`, unless that has a live lease.
    Resolve {
        key: String,
        from: String,
        record: String,
        ttl_ms: u64,
    },
    Put {
        key: String,
        record: String,
        ttl_ms: u64,
    },
    Sweep {
        limit: u64,
    },
    Scan {
        after: String,
        limit: u64,
        /// If given, it looks at this many rows, and gives their reservations and the last of them.
        window: Option<u64>,
    },
    Replace {
        key: String,
        from: String,
        to: String,
    },
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reserve {
    pub key: String,
    pub token: String,
    pub record: String,
    pub lease_ms: u64,
    pub retain_ms: u64,
    /// The token of an abandoned reservation to take over.
    pub replacing: Option<String>,
}

/// Gives the reservation of `token` another record, lease and token.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SaveSteps {
    pub key: String,
    pub token: String,
    pub next_token: String,
    pub record: String,
    pub lease_ms: u64,
    pub retain_ms: u64,
    #[serde(default)]
    pub if_abandoned: bool,
}

impl SaveSteps {
    fn may_replace(&self, held: Lease, remaining_ms: u64) -> bool {
        let is_abandoned = remaining_ms > 0 && held.has_lapsed(remaining_ms);
        held.token == self.token && (is_abandoned || !self.if_abandoned)
    }

    /// As a recovered one, which no release deletes.
    fn lease(&self) -> Lease<'_> {
        Lease { token: &self.next_token, retain_ms: self.retain_ms, recovered: true }
    }
}

#[derive(Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Reply {
    Done(bool),
    Count(usize),
    Held(Option<Held>),
    Keys(Vec<String>),
    Swept {
        removed: usize,
        has_more: bool,
    },
    /// The size of a record that would hold up the rest of its batch. The call had no effect.
    Large {
        too_large: usize,
    },
    Failed {
        code: &'static str,
        failure: String,
    },
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::Failed { code: error.code(), failure: error.to_string() }
    }
}

/// What a key holds.
#[derive(Debug, Serialize)]
#[serde(tag = "state", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Held {
    Reserved { recovered: bool },
    InFlight { record: String, remaining_ms: u64, token: String },
    Abandoned { record: String, remaining_ms: u64, token: String },
    Completed { record: String, remaining_ms: u64 },
}

impl Held {
    /// `remaining_ms` is the time until the record expires.
    pub fn new(record: String, lease: Option<Lease>, remaining_ms: u64) -> Self {
        match lease {
            None => Self::Completed { record, remaining_ms },
            Some(lease) if lease.has_lapsed(remaining_ms) => {
                Self::Abandoned { record, remaining_ms, token: lease.token.to_owned() }
            }
            Some(Lease { token, retain_ms, .. }) => Self::InFlight {
                record,
                remaining_ms: remaining_ms - retain_ms,
                token: token.to_owned(),
            },
        }
    }

    /// Whether it is `expected`, and nobody is at work on it.
    fn is_settled_as(&self, expected: &str) -> bool {
        matches!(self, Self::Abandoned { record, .. } | Self::Completed { record, .. } if record == expected)
    }
}

impl Reply {
    /// The size of the answer that it holds.
    fn answer_bytes(&self) -> usize {
        match self {
            Self::Held(Some(Held::Completed { record, .. })) => record.len(),
            _ => 0,
        }
    }
}

impl From<Held> for Reply {
    fn from(held: Held) -> Self {
        Self::Held(Some(held))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease<'a> {
    pub token: &'a str,
    pub retain_ms: u64,
    /// Whether it was taken over from an owner that vanished, or has steps.
    pub recovered: bool,
}

impl Lease<'_> {
    fn has_lapsed(self, remaining_ms: u64) -> bool {
        remaining_ms <= self.retain_ms
    }

    fn yields_to(self, reserve: &Reserve, remaining_ms: u64) -> bool {
        self.has_lapsed(remaining_ms) && reserve.replacing.as_deref() == Some(self.token)
    }

    /// A recovered key that is released stays abandoned, by default under a token that nobody holds.
    fn token_after_release(self, restoring: Option<&str>) -> Option<String> {
        self.recovered.then(|| restoring.map_or_else(|| format!("~{}", self.token), str::to_owned))
    }
}

pub fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    // serde's message could quote a key.
    serde_json::from_str(json).map_err(|_| Error::option("A native call got a malformed argument"))
}

pub fn to_json(reply: &impl Serialize) -> String {
    serde_json::to_string(reply).expect("replies are plain data")
}
