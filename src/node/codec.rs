//! Writing and judging the records that JavaScript drivers move.

#![expect(clippy::too_many_arguments, reason = "an object costs more to pass than its members")]

use napi::bindgen_prelude::{Either, External, Uint8ArraySlice, Unknown};
use napi_derive::napi;
use serde::Deserialize;

use super::arguments::{self, Body, whole};
use super::{Finding, Result, Text, finding};
use crate::error::Error;
use crate::key::{self, Naming};
use crate::record::{Codec, Facts, Kind, Protection, Record, foreign};
use crate::seal::Secret;
use crate::{replay, store};

/// Every built-in store takes this much. Postgres refuses a JSON string of 256 MiB.
const MAX_RECORD_BYTES: usize = 200 << 20;

pub struct Format {
    codec: Codec,
    naming: Naming,
}

#[derive(Deserialize)]
struct FormatOptions {
    table: String,
    naming: Naming,
    #[serde(flatten)]
    protection: Protection,
}

#[napi(catch_unwind)]
pub fn create_format(options: String, secrets: Vec<Uint8ArraySlice>) -> Result<External<Format>> {
    let FormatOptions { table, naming, protection } = store::parse(&options)?;
    let secrets = secrets.iter().map(|secret| Secret::derive(secret));
    let codec = Codec { table, secrets: secrets.collect::<crate::error::Result<_>>()?, protection };
    Ok(External::new(Format { codec, naming }))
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

/// `scope` and `name` are given only if the row key does not show them.
#[napi(catch_unwind)]
pub fn encode_reservation(
    format: &External<Format>,
    row_key: Text,
    fingerprint: Option<Text>,
    started_at: Option<f64>,
    note: Option<String>,
    scope: Option<String>,
    name: Option<String>,
) -> Result<Text> {
    let scope_hash = &scope.as_deref().map(key::scope_hash).unwrap_or_default();
    let name = &name.as_deref().map(key::escaped).unwrap_or_default();
    let facts = Facts { scope_hash, name, ..arguments::facts(started_at, note.as_deref()) };
    let record = Record::marker(Kind::Pending, fingerprint.as_deref().unwrap_or_default());
    Ok(Text(format.codec.encode(&row_key, &record.with_facts(facts))?))
}

/// The reservation to put in place of `stored`, which was sealed for `bound_key`. Nothing if that has
/// no facts to keep.
#[napi(catch_unwind)]
pub fn encode_takeover(
    format: &External<Format>,
    row_key: String,
    bound_key: String,
    stored: String,
    now: f64,
) -> Result<Option<String>> {
    Ok(format.codec.decode(&bound_key, &stored, |found| {
        let encode = || format.codec.encode(&row_key, &found.taken_over(whole(now)));
        (!found.is_blank()).then(encode).transpose()
    })?)
}

#[napi(catch_unwind)]
pub fn encode_answer(
    format: &External<Format>,
    row_key: Text,
    fingerprint: Option<Text>,
    #[napi(ts_arg_type = "string | Uint8Array | undefined")] body: Body,
    head: Option<String>,
    status: u16,
    started_at: Option<f64>,
    note: Option<String>,
    scope: Option<String>,
    name: Option<String>,
    awaited_until: Option<f64>,
) -> Result<Text> {
    let scope_hash = &scope.as_deref().map(key::scope_hash).unwrap_or_default();
    let name = &name.as_deref().map(key::escaped).unwrap_or_default();
    let awaited_until = awaited_until.map_or(0, whole);
    let facts =
        Facts { awaited_until, scope_hash, name, ..arguments::facts(started_at, note.as_deref()) };
    let record = body.record(fingerprint.as_deref(), head.as_deref(), status);
    encode_checked(format, &row_key, &record.with_facts(facts)).map(Text)
}

/// The answer to put in place of `stored`, which was sealed for `bound_key`. Nothing if its
/// outcome is known.
#[napi(catch_unwind)]
pub fn encode_resolved(
    format: &External<Format>,
    row_key: String,
    bound_key: String,
    stored: String,
    #[napi(ts_arg_type = "string | Uint8Array | undefined")] body: Body,
    head: Option<String>,
    status: u16,
    scope: Option<String>,
) -> Result<Option<String>> {
    let scope_hash = scope.as_deref().map(key::scope_hash);
    format
        .codec
        .decode(&bound_key, &stored, |found| {
            let resolved = found.resolved_by(body.record(None, head.as_deref(), status));
            Ok(resolved.map(|mut record| {
                record.facts.scope_hash = scope_hash.as_deref().unwrap_or(record.facts.scope_hash);
                encode_checked(format, &row_key, &record)
            }))
        })?
        .transpose()
}

fn encode_checked(format: &Format, row_key: &str, record: &Record) -> Result<String> {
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
    stored: Text,
    lapsed: bool,
    fingerprint: Option<Text>,
    mode: u32,
    now: f64,
) -> Result<Either<Text, Finding>> {
    let request = arguments::request(fingerprint.as_deref(), mode, now);
    let judge = |record: &Record| replay::judge(record, lapsed, request);
    Ok(finding(format.codec.decode(&row_key, &stored, judge)?, None))
}

/// JSON: a list of the record's state (if it overrules the store's), a response's status, and its
/// start, route, metadata (as JSON text), scope hash and name.
#[napi(catch_unwind)]
pub fn describe(
    format: &External<Format>,
    row_key: String,
    stored: String,
    now: f64,
) -> Result<String> {
    Ok(format.codec.decode(&row_key, &stored, |record| {
        let state = match record.kind {
            Kind::Unavailable if record.is_awaited(whole(now)) => Some("in_flight"),
            Kind::Unavailable => Some("unavailable"),
            _ => record.is_failure().then_some("failed"),
        };
        let status = (record.kind == Kind::Response).then_some(record.status);
        let Facts { started_at, route, scope_hash, name, .. } = record.facts;
        let metadata = record.metadata();
        Ok(store::to_json(&(state, status, started_at, route, metadata, scope_hash, name)))
    })?)
}

#[napi(catch_unwind)]
pub fn scope_hash(scope: String) -> String {
    key::scope_hash(&scope)
}

#[napi(catch_unwind)]
pub fn reseal(
    format: &External<Format>,
    row_key: String,
    stored: String,
) -> Result<Option<String>> {
    Ok(format.codec.reseal(&row_key, &stored)?)
}

#[napi(catch_unwind)]
pub fn transcode(
    from: &External<Format>,
    to: &External<Format>,
    row_key: String,
    stored: String,
) -> Result<String> {
    Ok(from.codec.decode(&row_key, &stored, |record| to.codec.encode(&row_key, record))?)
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
