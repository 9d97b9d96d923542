//! The `headers` cell, before it is sealed.

use std::num::{NonZeroU16, NonZeroU64};

use serde::{Deserialize, Serialize};

use super::{Facts, Kind, Record, Step};
use crate::fingerprint::Fingerprint;
use crate::headers::Headers;

/// The response's headers, and one member whose name no header can have.
#[derive(Serialize, Deserialize)]
pub struct Head {
    /// Absent from a plain record that blamejs wrote.
    #[serde(rename = ":oncekey")]
    pub about: Option<About>,
    #[serde(flatten)]
    pub headers: Headers,
}

/// Every release ignores the members that it does not know, so one can be added within a version.
#[derive(Clone, Serialize, Deserialize)]
pub struct About {
    pub v: u32,
    pub kind: Kind,
    pub status: u16,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub metadata: String,
    /// The fingerprint cell's digest, if the head is sealed. A new secret makes its HMAC from this.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub digest: String,
    /// The same, sealed by itself, if the head is not.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sealed_digest: String,
    /// Whether the `fingerprint` cell is an HMAC.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keyed: bool,
    /// The parts of the `Fingerprint` that have no cell.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub request: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub caller: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub by: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub owner: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub members: String,
    /// In place of `request` and `caller`, the first three parts sealed, if the head is not.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sealed_request: String,
    /// Likewise for `owner` and `members`: all the parts. Release 0.2.0 would misread them above.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sealed_parts: String,
    /// With `metadata`, these are the record's `Facts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<NonZeroU64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_over: Option<NonZeroU64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited_until: Option<NonZeroU64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub route: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub scope: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<NonZeroU16>,
}

impl About {
    /// A release that knows no steps would run them all again, so it must refuse their reservation.
    fn version(kind: Kind, steps: &[Step]) -> u32 {
        if kind == Kind::Pending && !steps.is_empty() { 2 } else { 1 }
    }

    pub fn is_of_known_version(&self) -> bool {
        self.v == Self::version(self.kind, &self.steps)
    }

    pub fn new(record: &Record) -> Self {
        Self {
            v: Self::version(record.kind, record.facts.steps),
            kind: record.kind,
            status: record.status,
            metadata: record.metadata().to_owned(),
            digest: String::new(),
            sealed_digest: String::new(),
            keyed: false,
            request: String::new(),
            caller: String::new(),
            by: String::new(),
            owner: String::new(),
            members: String::new(),
            sealed_request: String::new(),
            sealed_parts: String::new(),
            started: NonZeroU64::new(record.facts.started_at),
            taken_over: NonZeroU64::new(record.facts.taken_over_at),
            awaited_until: NonZeroU64::new(record.facts.awaited_until),
            route: record.facts.route.to_owned(),
            scope: record.facts.scope_hash.to_owned(),
            name: record.facts.name.to_owned(),
            steps: record.stored_steps(),
            sent: NonZeroU16::new(record.facts.sent_status),
        }
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            started_at: self.started.map_or(0, NonZeroU64::get),
            taken_over_at: self.taken_over.map_or(0, NonZeroU64::get),
            awaited_until: self.awaited_until.map_or(0, NonZeroU64::get),
            route: &self.route,
            metadata: &self.metadata,
            scope_hash: &self.scope,
            name: &self.name,
            steps: &self.steps,
            sent_status: self.sent.map_or(0, NonZeroU16::get),
        }
    }

    pub fn fingerprint<'a>(&'a self, cell: &'a str) -> Fingerprint<'a> {
        let Self { request, caller, by, owner, members, .. } = self;
        Fingerprint { cell, request, caller, by, owner, members }
    }

    pub fn is_plain_response(&self) -> bool {
        self.kind == Kind::Response && !self.keyed && self.sealed_request.is_empty()
    }
}
