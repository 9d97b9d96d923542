//! Writing and judging the records that JavaScript drivers move.

use napi::bindgen_prelude::{Either, External, Uint8ArraySlice, Unknown};
use napi_derive::napi;
use serde::Deserialize;

use super::arguments::{self, Body};
use super::{Finding, Result, finding};
use crate::error::Error;
use crate::key::Naming;
use crate::record::{Codec, Kind, Protection, Record, foreign};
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
pub fn row_key(format: &External<Format>, scope: Unknown, key: Unknown) -> Result<String> {
    Ok(format.naming.row_key(arguments::storage_key(scope, key)?))
}

#[napi(catch_unwind)]
pub fn row_key_of_storage_key(format: &External<Format>, storage_key: Unknown) -> Result<String> {
    Ok(format.naming.row_key(arguments::given_storage_key(storage_key)?))
}

#[napi(catch_unwind)]
pub fn encode_reservation(
    format: &External<Format>,
    row_key: String,
    fingerprint: Option<String>,
) -> Result<String> {
    let record = Record::marker(Kind::Pending, fingerprint.as_deref().unwrap_or_default());
    Ok(format.codec.encode(&row_key, &record)?)
}

#[napi(catch_unwind)]
pub fn encode_answer(
    format: &External<Format>,
    row_key: String,
    fingerprint: Option<String>,
    #[napi(ts_arg_type = "string | Uint8Array | undefined")] body: Body,
    head: Option<String>,
    status: u16,
) -> Result<String> {
    let record = body.record(fingerprint.as_deref(), head.as_deref(), status);
    // First, so that what can never fit is not sealed in vain.
    check_size(record.body.len() + record.head.len())?;
    let stored = format.codec.encode(&row_key, &record)?;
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
    row_key: String,
    stored: String,
    lapsed: bool,
    fingerprint: Option<String>,
    mode: u32,
) -> Result<Either<String, Finding>> {
    let request = arguments::request(fingerprint.as_deref(), mode);
    let judge = |record: &Record| replay::judge(record, lapsed, request);
    Ok(finding(format.codec.decode(&row_key, &stored, judge)?))
}

#[napi(catch_unwind)]
pub fn is_unavailable(format: &External<Format>, row_key: String, stored: String) -> Result<bool> {
    Ok(format.codec.decode(&row_key, &stored, |record| Ok(record.kind == Kind::Unavailable))?)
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
