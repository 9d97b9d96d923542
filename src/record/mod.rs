//! What a key holds, and the forms it is stored in. `docs/formats.md` describes each.

mod cells;
mod codec;
mod entry;
mod facts;
pub mod foreign;
mod format;
mod head;
mod step;
mod tenant;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::headers;
pub use cells::Cells;
pub use codec::{Codec, Protection};
pub use entry::Entry;
pub use facts::{Facts, Note};
pub use format::Format;
pub use head::About;
pub use step::{Step, StepState};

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
    pub facts: Facts<'a>,
}

impl<'a> Record<'a> {
    /// A record with no content.
    pub fn marker(kind: Kind, fingerprint: &'a str) -> Self {
        let status = kind.nominal_status();
        Self {
            kind,
            status,
            fingerprint,
            head: Cow::Borrowed(""),
            body: &[],
            facts: Facts::default(),
        }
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
        Ok(Self { status, head: head.into(), body, ..Self::marker(Kind::Response, fingerprint) })
    }

    /// A value's metadata is its `head`, since a replay gives it.
    pub fn with_facts(self, facts: Facts<'a>) -> Self {
        let metadata = if self.kind == Kind::Value { "" } else { facts.metadata };
        Self { facts: Facts { metadata, ..facts }, ..self }
    }

    pub fn metadata(&self) -> &str {
        if self.kind == Kind::Value { &self.head } else { self.facts.metadata }
    }

    /// A reservation with no fingerprint and no facts, which says nothing and has nothing to hide.
    pub fn is_blank(&self) -> bool {
        self.kind == Kind::Pending && self.fingerprint.is_empty() && self.facts == Facts::default()
    }

    /// A 5xx that was kept, so that the work behind it would not run again.
    pub fn is_failure(&self) -> bool {
        self.kind == Kind::Response && self.status >= 500
    }

    /// Whether its run is still expected to put an answer in its place.
    pub fn is_awaited(&self, now: u64) -> bool {
        self.facts.awaited_until > now
    }

    /// This reservation as a takeover leaves it. Its facts may be all that leads to the first run.
    pub fn taken_over(&self, now: u64) -> Self {
        Self { facts: Facts { taken_over_at: now, ..self.facts }, ..self.clone() }
    }

    /// What is stored of its steps. An answer has no use for their results, and unless it is a
    /// failure, only for those that nobody knows the outcome of.
    pub fn stored_steps(&self) -> Vec<Step> {
        if self.kind == Kind::Pending {
            return self.facts.steps.to_vec();
        }
        let has_failed = self.kind == Kind::Unavailable || self.is_failure();
        let is_kept = |step: &&Step| has_failed || step.state == StepState::Started;
        self.facts.steps.iter().filter(is_kept).map(Step::without_result).collect()
    }

    /// `answer` as the outcome of this record's run.
    pub fn answered_by<'b>(&'b self, answer: Record<'b>) -> Record<'b> {
        let is_value = answer.kind == Kind::Value;
        let head = if is_value { self.facts.metadata.into() } else { answer.head };
        let facts = Facts { awaited_until: 0, sent_status: 0, ..self.facts };
        Record { fingerprint: self.fingerprint, head, ..answer }.with_facts(facts)
    }

    /// The same, or `None` if the outcome is known already.
    pub fn resolved_by<'b>(&'b self, answer: Record<'b>) -> Option<Record<'b>> {
        (matches!(self.kind, Kind::Pending | Kind::Unavailable) || self.is_failure())
            .then(|| self.answered_by(answer))
    }
}
