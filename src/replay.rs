//! What a found record means for the request that found it.

use serde::de::IgnoredAny;

use crate::error::{Error, Result};
use crate::fingerprint::Fingerprint;
use crate::record::{Kind, Record};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Empty if the caller gave none.
    pub fingerprint: &'a str,
    /// Whether the answer goes out over HTTP. A record that does not say what made it serves both.
    pub wants_response: bool,
    pub takes_over: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    InFlight,
    TakeOver,
    Value { json: String, metadata: String },
    Response { status: u16, headers: String, body: Vec<u8> },
}

/// `lapsed` says that the record is a reservation whose lease has ended, by the store's clock.
pub fn judge(record: &Record, lapsed: bool, request: Request) -> Result<Verdict> {
    Fingerprint::parse(record.fingerprint).admit(Fingerprint::parse(request.fingerprint))?;
    match record.kind {
        Kind::Pending if !lapsed => Ok(Verdict::InFlight),
        Kind::Pending if request.takes_over => Ok(Verdict::TakeOver),
        Kind::Pending => Err(Error::OutcomeUnknown),
        Kind::Unavailable => Err(Error::ResultUnavailable),
        Kind::Value if request.wants_response => Ok(value_as_response(record)),
        Kind::Value => Ok(Verdict::Value {
            json: String::from_utf8(record.body.to_vec())
                .map_err(|_| Error::Unreadable("its value is not text"))?,
            metadata: record.head.to_string(),
        }),
        Kind::Response if request.wants_response => Ok(Verdict::Response {
            status: record.status,
            headers: record.head.to_string(),
            body: record.body.to_vec(),
        }),
        Kind::Response => Ok(response_as_value(record)),
    }
}

/// As `tenant-idempotency` answers: the value as JSON, under the status in its metadata.
fn value_as_response(record: &Record) -> Verdict {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        status_code: u16,
    }
    let status = serde_json::from_str(&record.head).map(|Metadata { status_code }| status_code);
    Verdict::Response {
        status: status.ok().filter(|status| (200..600).contains(status)).unwrap_or(200),
        headers: r#"{"content-type":"application/json; charset=utf-8"}"#.to_owned(),
        body: record.body.to_vec(),
    }
}

/// The inverse: a JSON body as its value, and any other as text.
fn response_as_value(record: &Record) -> Verdict {
    let text = String::from_utf8_lossy(record.body);
    let json = match serde_json::from_str::<IgnoredAny>(&text) {
        Ok(_) => text.into_owned(),
        Err(_) if text.is_empty() => "null".to_owned(),
        Err(_) => serde_json::Value::from(text).to_string(),
    };
    Verdict::Value { json, metadata: format!(r#"{{"statusCode":{}}}"#, record.status) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(fingerprint: &str, takes_over: bool) -> Request<'_> {
        Request { fingerprint, wants_response: false, takes_over }
    }

    #[test]
    fn another_request_is_a_mismatch_in_every_state() {
        for kind in [Kind::Pending, Kind::Value, Kind::Response, Kind::Unavailable] {
            for lapsed in [false, true] {
                let verdict = judge(&Record::marker(kind, "a"), lapsed, request("b", true));
                assert_eq!(verdict, Err(Error::Mismatch));
            }
        }
    }

    #[test]
    fn only_a_lapsed_lease_is_taken_over_and_only_when_allowed() {
        let pending = Record::marker(Kind::Pending, "a");
        assert_eq!(judge(&pending, false, request("a", true)), Ok(Verdict::InFlight));
        assert_eq!(judge(&pending, true, request("a", true)), Ok(Verdict::TakeOver));
        assert_eq!(judge(&pending, true, request("a", false)), Err(Error::OutcomeUnknown));
    }
}
