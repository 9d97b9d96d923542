//! Writing and judging the records that JavaScript drivers move.

#![expect(clippy::too_many_arguments, reason = "an object costs more to pass than its members")]

use napi::bindgen_prelude::{Either, External, Object, Uint8ArraySlice, Unknown};
use napi_derive::napi;
use serde::Deserialize;

use super::arguments::{self, Body, member, names, whole};
use super::steps::Journal;
use super::{Finding, Result, Text, finding};
use crate::error::Error;
use crate::key::{self, Naming};
use crate::record::{Codec, Facts, Format, Kind, Note, Protection, Record, foreign};
use crate::seal::Secret;
use crate::store::{Held, Lease};
use crate::{replay, store};

/// Every built-in store takes this much. Postgres refuses a JSON string of 256 MiB.
const MAX_RECORD_BYTES: usize = 200 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FormatOptions {
    table: String,
    naming: Naming,
    other_naming: Naming,
    #[serde(flatten)]
    protection: Protection,
}

#[napi(catch_unwind)]
pub fn create_format(options: String, secrets: Vec<Uint8ArraySlice>) -> Result<External<Format>> {
    let FormatOptions { table, naming, other_naming, protection } = store::parse(&options)?;
    let secrets = secrets.iter().map(|secret| Secret::derive(secret));
    let codec = Codec { table, secrets: secrets.collect::<crate::error::Result<_>>()?, protection };
    Ok(External::new(Format { codec, naming, other_naming }))
}

#[napi(catch_unwind)]
pub fn row_key(
    format: &External<Format>,
    scope: Unknown,
    key: Unknown,
    name: Option<String>,
) -> Result<Text> {
    Ok(Text(format.naming.row_key(arguments::storage_key(scope, key, name.as_deref())?)))
}

#[napi(catch_unwind)]
pub fn row_key_of_storage_key(format: &External<Format>, storage_key: Unknown) -> Result<String> {
    Ok(format.naming.row_key(arguments::given_storage_key(storage_key)?))
}

/// The hash of a request's scope and its escaped name, where its record must keep them.
fn hidden_names(format: &Format, row_key: &str, request: Option<&Object>) -> [String; 2] {
    let request = request.filter(|_| format.hides_names(row_key));
    let (scope, name) = (member(request, "scope"), member(request, "name"));
    [scope.as_deref().map(key::scope_hash), name.as_deref().map(key::escaped)]
        .map(Option::unwrap_or_default)
}

/// With only its first two arguments, it gives a record that is the same for every key and secret.
#[napi(catch_unwind)]
pub fn encode_reservation(
    format: &External<Format>,
    row_key: Text,
    request: Option<Object>,
    fingerprint: Option<Text>,
    started_at: Option<f64>,
    route: Option<Text>,
    metadata: Option<Text>,
) -> Result<Text> {
    let [scope_hash, name] = &hidden_names(format, &row_key, request.as_ref());
    let note = Note::new(route.as_deref(), metadata.as_deref());
    let facts = Facts { scope_hash, name, ..note.facts(started_at.map_or(0, whole)) };
    let record = Record::marker(Kind::Pending, fingerprint.as_deref().unwrap_or_default());
    Ok(Text(format.codec.encode(&row_key, &record.with_facts(facts))?))
}

/// The reservation to put in place of `stored`. Nothing if that has no facts to keep.
#[napi(catch_unwind)]
pub fn encode_takeover(
    format: &External<Format>,
    row_key: String,
    request: Object,
    stored: String,
    now: f64,
) -> Result<Option<String>> {
    let take_over = |found: &Record| {
        let encode = || format.codec.encode(&row_key, &found.taken_over(whole(now)));
        (!found.is_blank()).then(encode).transpose()
    };
    Ok(format.open(&row_key, || names(Some(&request)), &stored, take_over)?)
}

#[napi(catch_unwind)]
pub fn encode_answer(
    format: &External<Format>,
    row_key: Text,
    request: Object,
    fingerprint: Option<Text>,
    #[napi(ts_arg_type = "string | Uint8Array | undefined")] body: Body,
    head: Option<String>,
    status: u16,
    started_at: f64,
    route: Option<Text>,
    metadata: Option<Text>,
    awaited_until: Option<f64>,
    journal: Option<&Journal>,
) -> Result<Text> {
    let [scope_hash, name] = &hidden_names(format, &row_key, Some(&request));
    let note = Note::new(route.as_deref(), metadata.as_deref());
    let awaited_until = awaited_until.map_or(0, whole);
    let steps = journal.map(|it| it.0.steps()).unwrap_or_default();
    let facts = Facts { awaited_until, scope_hash, name, steps, ..note.facts(whole(started_at)) };
    let record = body.record(fingerprint.as_deref(), head.as_deref(), status);
    encode_checked(format, &row_key, &record.with_facts(facts)).map(Text)
}

/// The answer to put in place of `stored`. Nothing if its outcome is known.
#[napi(catch_unwind)]
pub fn encode_resolved(
    format: &External<Format>,
    row_key: String,
    request: Option<Object>,
    stored: String,
    #[napi(ts_arg_type = "string | Uint8Array | undefined")] body: Body,
    head: Option<String>,
    status: u16,
) -> Result<Option<String>> {
    let [scope_hash, _] = &hidden_names(format, &row_key, request.as_ref());
    let resolve = |found: &Record| {
        let resolved = found.resolved_by(body.record(None, head.as_deref(), status));
        Ok(resolved.map(|mut record| {
            if !scope_hash.is_empty() {
                record.facts.scope_hash = scope_hash;
            }
            encode_checked(format, &row_key, &record)
        }))
    };
    format.open(&row_key, || names(request.as_ref()), &stored, resolve)?.transpose()
}

pub fn encode_checked(format: &Format, row_key: &str, record: &Record) -> Result<String> {
    // First, so that what can never fit is not sealed in vain.
    check_size(record.body.len() + record.head.len())?;
    let stored = format.codec.encode(row_key, record)?;
    check_size(stored.len())?;
    Ok(stored)
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_RECORD_BYTES {
        return Err(Error::store("RECORD_TOO_LARGE", "its record would pass 200 MiB").into());
    }
    Ok(())
}

#[napi(catch_unwind)]
pub fn judge(
    format: &External<Format>,
    row_key: Text,
    request: Object,
    stored: Text,
    lapsed: bool,
    fingerprint: Option<Text>,
    mode: u32,
    now: f64,
) -> Result<Either<Text, Finding>> {
    let asked = arguments::request(fingerprint.as_deref(), mode, now);
    let judge = |record: &Record| replay::judge(record, lapsed, asked);
    Ok(finding(format.open(&row_key, || names(Some(&request)), &stored, judge)?, None))
}

/// JSON: the `Held` of a reservation that expires in `remaining_ms`.
#[napi(catch_unwind)]
pub fn held_reservation(record: String, token: Text, retain_ms: f64, remaining_ms: f64) -> Text {
    let lease = Lease { token: &token, retain_ms: whole(retain_ms), recovered: false };
    Text(store::to_json(&Held::new(record, Some(lease), whole(remaining_ms))))
}

#[napi(catch_unwind)]
pub fn reseal(
    format: &External<Format>,
    row_key: String,
    stored: String,
) -> Result<Option<String>> {
    Ok(format.codec.reseal(&row_key, &stored)?)
}

/// This and `unseal` are for an adapter that is called with no store in front of it.
#[napi(catch_unwind)]
pub fn seal(format: &External<Format>, row_key: String, plain: String) -> Result<String> {
    let encode = |record: &Record| format.codec.encode(&row_key, record);
    Ok(Codec::default().decode(&row_key, &plain, encode)?)
}

#[napi(catch_unwind)]
pub fn unseal(
    format: &External<Format>,
    row_key: String,
    storage_key: String,
    stored: String,
) -> Result<String> {
    let encode = |record: &Record| Codec::default().encode(&row_key, record);
    Ok(format.open(&row_key, || Naming::Joined.names_in(&storage_key), &stored, encode)?)
}

#[napi(catch_unwind)]
pub fn to_entry(stored: String) -> Result<String> {
    Ok(foreign::to_entry(&stored)?)
}

#[napi(catch_unwind)]
pub fn from_entry(json: String) -> Result<String> {
    Ok(foreign::from_entry(&json)?)
}

#[napi(catch_unwind)]
pub fn to_key_value(stored: String) -> Result<String> {
    Ok(foreign::to_key_value(&stored)?)
}

#[napi(catch_unwind)]
pub fn from_key_value(json: String) -> Result<String> {
    Ok(foreign::from_key_value(&json)?)
}
