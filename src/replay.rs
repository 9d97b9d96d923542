//! What a found record means for the request that found it.

use serde::de::IgnoredAny;

use crate::error::{Error, Result};
use crate::fingerprint::Fingerprint;
use crate::record::{Facts, Kind, Record};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Empty if the caller gave none.
    pub fingerprint: &'a str,
    /// Whether the answer goes out over HTTP. A record that does not say what made it serves both.
    pub wants_response: bool,
    pub takes_over: bool,
    /// Milliseconds since 1970.
    pub now: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `age_ms` is that of the current attempt. The store knows how long a lease lasts, and the
    /// record how long an answer is awaited.
    InFlight {
        age_ms: u64,
        awaited_ms: Option<u64>,
    },
    TakeOver,
    Value {
        json: String,
        metadata: String,
    },
    Response {
        status: u16,
        headers: String,
        body: Vec<u8>,
    },
}

/// `lapsed` says that the record is a reservation whose lease has ended, by the store's clock.
pub fn judge(record: &Record, lapsed: bool, request: Request) -> Result<Verdict> {
    Fingerprint::parse(record.fingerprint).admit(Fingerprint::parse(request.fingerprint))?;
    match record.kind {
        Kind::Pending if !lapsed => Ok(in_flight(record, request.now)),
        Kind::Pending if request.takes_over => Ok(Verdict::TakeOver),
        Kind::Pending => Err(Error::OutcomeUnknown),
        Kind::Unavailable if record.is_awaited(request.now) => Ok(in_flight(record, request.now)),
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

fn in_flight(record: &Record, now: u64) -> Verdict {
    let Facts { started_at, taken_over_at, awaited_until, .. } = record.facts;
    let since = started_at.max(taken_over_at);
    let age_ms = if since == 0 { 0 } else { now.saturating_sub(since) };
    Verdict::InFlight { age_ms, awaited_ms: awaited_until.checked_sub(now) }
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
        Request { fingerprint, wants_response: false, takes_over, now: 5000 }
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
        assert!(matches!(judge(&pending, false, request("a", true)), Ok(Verdict::InFlight { .. })));
        assert_eq!(judge(&pending, true, request("a", true)), Ok(Verdict::TakeOver));
        assert_eq!(judge(&pending, true, request("a", false)), Err(Error::OutcomeUnknown));
    }

    #[test]
    fn the_age_is_that_of_the_current_attempt() {
        let first = Record::marker(Kind::Pending, "a")
            .with_facts(Facts { started_at: 1000, ..Facts::default() });
        let aged = |age_ms| Ok(Verdict::InFlight { age_ms, awaited_ms: None });
        assert_eq!(judge(&first, false, request("a", true)), aged(4000));
        assert_eq!(judge(&first.taken_over(4500), false, request("a", true)), aged(500));
    }

    #[test]
    fn an_awaited_answer_is_in_flight_until_its_time_is_up() {
        let verdict = |awaited_until| {
            let facts = Facts { awaited_until, ..Facts::default() };
            let record = Record::marker(Kind::Unavailable, "a").with_facts(facts);
            judge(&record, false, request("a", true))
        };
        assert_eq!(verdict(5200), Ok(Verdict::InFlight { age_ms: 0, awaited_ms: Some(200) }));
        assert_eq!(verdict(5000), Err(Error::ResultUnavailable));
    }
}
