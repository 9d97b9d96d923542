//! The functions that JavaScript calls. Nothing outside this module knows napi.
//!
//! Those of every request are free functions, which are several times cheaper than methods. Each has
//! `catch_unwind`, without which a panic would abort the process.

mod arguments;
mod codec;
mod entries;
mod fingerprint;
mod memory;
mod request;
mod run;
mod sqlite;
mod steps;
mod text;

use napi::bindgen_prelude::{Buffer, Either};
use napi_derive::napi;

use crate::error::Error;
use crate::replay::Verdict;
use text::Text;

/// The status of a napi error becomes the `code` of the JavaScript one.
type Result<T> = napi::Result<T, &'static str>;

impl From<Error> for napi::Error<&'static str> {
    fn from(error: Error) -> Self {
        Self::new(error.code(), error.to_string())
    }
}

/// What a request found. A value with no metadata crosses as its JSON alone.
#[napi(object, object_from_js = false)]
#[derive(Default)]
pub struct Finding {
    #[napi(ts_type = "'in_flight' | 'take_over' | 'value' | 'response'")]
    pub verdict: &'static str,
    pub json: Option<String>,
    /// JSON: a value's metadata or a response's headers.
    pub head: Option<String>,
    pub status: Option<u16>,
    pub body: Option<Buffer>,
    #[napi(ts_type = "'text' | 'bytes' | 'stream' | 'none' | 'raw'")]
    pub form: Option<&'static str>,
    /// These two are for a key in flight.
    pub lease_left_ms: Option<i64>,
    pub age_ms: Option<i64>,
}

fn finding(verdict: Verdict, lease_left_ms: Option<u64>) -> Either<Text, Finding> {
    let only = |verdict| Finding { verdict, ..Finding::default() };
    Either::B(match verdict {
        Verdict::Value { json, metadata } if metadata.is_empty() => return Either::A(Text(json)),
        Verdict::Value { json, metadata } => {
            Finding { json: Some(json), head: Some(metadata), ..only("value") }
        }
        Verdict::Response { status, headers, body } => Finding {
            status: Some(status),
            form: crate::headers::form_of(&headers),
            head: Some(headers),
            body: Some(body.into()),
            ..only("response")
        },
        Verdict::InFlight { age_ms, awaited_ms } => Finding {
            lease_left_ms: awaited_ms.or(lease_left_ms).map(u64::cast_signed),
            age_ms: Some(age_ms.cast_signed()),
            ..only("in_flight")
        },
        Verdict::TakeOver => only("take_over"),
    })
}
