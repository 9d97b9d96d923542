//! Records in the shapes that a user's own store takes: a four-method adapter's, and a
//! `get`/`set`/`delete` store's.

use serde::{Deserialize, Serialize};

use super::head::Head;
use super::tenant::Entry;
use super::{Cells, Codec, Kind, MALFORMED};
use crate::error::Result;
use crate::headers::{Field, Headers};

const WRAPPER_MEMBER: &str = "$oncekey";
const HEAD_MEMBER: &str = ":oncekey";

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
        let says_it_all = record.kind == Kind::Value
            && record.fingerprint.is_empty()
            && record.facts.steps.is_empty()
            && unwrap(&value).is_none();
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

/// A plain response has its own headers. Any other record has one, which holds its `headers` cell.
/// A plain response has both if the cell is needed to tell callers or requests apart.
pub fn to_key_value(stored: &str) -> Result<String> {
    let cells = Cells::unpack(stored)?;
    let (mut headers, needs_cell) = match serde_json::from_str(cells.headers) {
        Ok(Head { about: None, headers }) => (headers, false),
        Ok(Head { about: Some(about), headers }) if about.is_plain_response() => {
            (headers, about.fingerprint(cells.fingerprint).says_more_than_cell())
        }
        _ => (Headers::new(), true),
    };
    if needs_cell {
        headers.insert(HEAD_MEMBER.to_owned(), Field::Text(cells.headers.to_owned()));
    }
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
