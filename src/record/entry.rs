//! What an operator is shown of a record. It never holds the answer.

use std::num::{NonZeroU16, NonZeroU64};

use serde::Serialize;
use serde_json::value::RawValue;

use super::{Format, Kind, Record, Step};
use crate::key::{self, Names};

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// Only where the record overrules the state that its store gives.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    started_at: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    request: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<Step>,
    /// It counts only while the key is interrupted, which its store knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    sent_status: Option<NonZeroU16>,
    #[serde(skip)]
    scope_hash: String,
    #[serde(skip)]
    is_hashed: bool,
}

impl Entry {
    pub fn new(
        format: &Format,
        row_key: &str,
        names: Option<Names>,
        stored: &str,
        now: u64,
    ) -> Self {
        let names = names.or_else(|| format.naming.names_in(row_key));
        let read = format.open(row_key, || names.clone(), stored, |it| Ok(Self::of(it, now)));
        let mut entry = read.unwrap_or(Self { state: Some("unreadable"), ..Self::default() });
        entry.is_hashed = key::is_hash(row_key);
        if let Some(Names { scope, key, name }) = names {
            entry.name = entry.name.or(name);
            // What a hash hides stays hidden, however the record was named.
            if !entry.is_hashed {
                (entry.scope, entry.key) = (Some(scope), Some(key));
            }
        }
        entry
    }

    fn of(record: &Record, now: u64) -> Self {
        let facts = record.facts;
        Self {
            state: match record.kind {
                Kind::Unavailable if record.is_awaited(now) => Some("in_flight"),
                Kind::Unavailable => Some("unavailable"),
                _ => record.is_failure().then_some("failed"),
            },
            name: (!facts.name.is_empty()).then(|| key::unescaped(facts.name)),
            status: (record.kind == Kind::Response).then_some(record.status),
            started_at: NonZeroU64::new(facts.started_at),
            request: facts.route.into(),
            metadata: RawValue::from_string(record.metadata().into()).ok(),
            steps: facts.steps.iter().map(Step::without_result).collect(),
            sent_status: NonZeroU16::new(facts.sent_status),
            scope_hash: facts.scope_hash.into(),
            ..Self::default()
        }
    }

    /// `None` if neither its row's key nor its record says.
    pub fn is_of_scope(&self, scope: &str) -> Option<bool> {
        if self.scope_hash.is_empty() {
            return (!self.is_hashed).then(|| self.scope.as_deref() == Some(scope));
        }
        Some(self.scope_hash == key::scope_hash(scope))
    }
}
