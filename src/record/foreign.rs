//! Records in shapes that others define: `tenant-idempotency`'s, a four-method adapter's, and a
//! `get`/`set`/`delete` store's.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::codec::Head;
use super::{Cells, Codec, Kind, Record};
use crate::error::{Error, Result};
use crate::headers::{Field, Headers};

const WRAPPER_MEMBER: &str = "$oncekey";
const HEAD_MEMBER: &str = ":oncekey";
const MALFORMED: Error = Error::Unreadable("it is not in the shape that its store promises");

/// A value and its metadata, as `tenant-idempotency` and four-method adapters hold them.
#[derive(Deserialize)]
struct Entry<'a> {
    state: Option<&'a str>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
}

impl<'a> Entry<'a> {
    fn record(&self) -> Record<'a> {
        let value = self.value.map_or("null", RawValue::get);
        Record::value("", value, self.metadata.map_or("", RawValue::get))
    }
}

pub(super) fn read_tenant_record(json: &str) -> Result<Record<'_>> {
    let entry: Entry = serde_json::from_str(json).map_err(|_| MALFORMED)?;
    match entry.state {
        Some("completed") => Ok(entry.record()),
        Some("in_flight") => Ok(Record::marker(Kind::Pending, "")),
        _ => Err(MALFORMED),
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wrapper {
    #[serde(rename = "$oncekey")]
    stored: String,
}

fn unwrap(value: &str) -> Option<String> {
    if !value.starts_with('{') || !value.contains(WRAPPER_MEMBER) {
        return None;
    }
    serde_json::from_str::<Wrapper>(value).ok().map(|wrapper| wrapper.stored)
}

/// `{ value, metadata? }` for an adapter: the caller's own if they say it all, or else a wrapper.
pub fn to_entry(stored: &str) -> Result<String> {
    let own = Codec::default().decode("", stored, |record| {
        let value = String::from_utf8_lossy(record.body);
        let says_it_all =
            record.kind == Kind::Value && record.fingerprint.is_empty() && unwrap(&value).is_none();
        Ok(says_it_all.then(|| match &*record.head {
            "" => format!(r#"{{"value":{value}}}"#),
            metadata => format!(r#"{{"value":{value},"metadata":{metadata}}}"#),
        }))
    });
    if let Ok(Some(entry)) = own {
        return Ok(entry);
    }
    let wrapper = serde_json::to_string(&Wrapper { stored: stored.to_owned() });
    Ok(format!(r#"{{"value":{}}}"#, wrapper.map_err(|_| MALFORMED)?))
}

pub fn from_entry(json: &str) -> Result<String> {
    let entry: Entry = serde_json::from_str(json).map_err(|_| MALFORMED)?;
    match entry.value.and_then(|value| unwrap(value.get())) {
        Some(stored) => Ok(stored),
        None => Codec::default().encode("", &entry.record()),
    }
}

/// What a `get`/`set`/`delete` store holds. `body` is base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KeyValue {
    fingerprint: String,
    status_code: u16,
    headers: Headers,
    body: String,
}

/// A plain response keeps its own headers. Any other record carries its `headers` cell as one.
pub fn to_key_value(stored: &str) -> Result<String> {
    let cells = Cells::unpack(stored)?;
    let headers = match serde_json::from_str(cells.headers) {
        Ok(Head { about, headers })
            if about.as_ref().is_none_or(|about| about.kind == Kind::Response && !about.keyed) =>
        {
            headers
        }
        _ => Headers::from([(HEAD_MEMBER.to_owned(), Field::Text(cells.headers.to_owned()))]),
    };
    let (fingerprint, body) = (cells.fingerprint.to_owned(), cells.body.to_owned());
    let record = KeyValue { fingerprint, status_code: cells.status, headers, body };
    serde_json::to_string(&record).map_err(|_| MALFORMED)
}

pub fn from_key_value(json: &str) -> Result<String> {
    let KeyValue { fingerprint, status_code, headers, body } =
        serde_json::from_str(json).map_err(|_| MALFORMED)?;
    if status_code == 0 || fingerprint.len() > 1024 || fingerprint.contains(['\n', '\0']) {
        return Err(MALFORMED);
    }
    let headers = match headers.get(HEAD_MEMBER) {
        Some(Field::Text(cell)) => cell.clone(),
        _ => serde_json::to_string(&headers).map_err(|_| MALFORMED)?,
    };
    Ok(Cells { status: status_code, fingerprint: &fingerprint, headers: &headers, body: &body }
        .pack())
}
