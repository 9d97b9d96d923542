//! The records of `tenant-idempotency`, which are read where that package left them.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Kind, MALFORMED, Record};
use crate::error::Result;

/// A value and its metadata, as `tenant-idempotency` and four-method adapters hold them.
#[derive(Deserialize)]
pub struct Entry<'a> {
    state: Option<&'a str>,
    #[serde(borrow)]
    pub value: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
}

impl<'a> Entry<'a> {
    pub fn record(&self) -> Record<'a> {
        let value = self.value.map_or("null", RawValue::get);
        Record::value("", value, self.metadata.map_or("", RawValue::get))
    }
}

pub fn read(json: &str) -> Result<Record<'_>> {
    let entry: Entry = serde_json::from_str(json).map_err(|_| MALFORMED)?;
    match entry.state {
        Some("completed") => Ok(entry.record()),
        Some("in_flight") => Ok(Record::marker(Kind::Pending, "")),
        _ => Err(MALFORMED),
    }
}
