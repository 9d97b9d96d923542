//! Keys, tokens and headers.

use napi::bindgen_prelude::{Buffer, Unknown};
use napi_derive::napi;

use super::{Result, Text, arguments};
use crate::{headers, key};

#[napi(catch_unwind)]
pub fn check_scope(scope: Unknown) -> Result<()> {
    Ok(arguments::check_scope(scope)?)
}

#[napi(catch_unwind)]
pub fn check_key(key: Unknown) -> Result<()> {
    Ok(arguments::check_key(key)?)
}

#[napi(catch_unwind)]
pub fn key_from_header(value: String) -> Result<String> {
    Ok(key::from_header(&value)?)
}

#[napi(catch_unwind)]
pub fn key_hash(scope: Unknown, key: Unknown, name: Option<String>) -> Result<String> {
    Ok(key::hash(&arguments::storage_key(scope, key, name.as_deref())?))
}

/// Node's own would load `node:crypto`, which takes a sixth of start-up.
#[napi(catch_unwind)]
pub fn random_bytes(count: u8) -> napi::Result<Buffer> {
    let mut bytes = vec![0; count.into()];
    getrandom::fill(&mut bytes).map_err(|error| napi::Error::from_reason(error.to_string()))?;
    Ok(bytes.into())
}

#[napi(catch_unwind)]
pub fn accepts_coding(accept_encoding: String, coding: String) -> bool {
    headers::accepts(&accept_encoding, &coding)
}

#[napi(catch_unwind)]
pub fn with_form(
    head: Text,
    #[napi(ts_arg_type = "'text' | 'bytes' | 'stream' | 'none' | 'raw'")] form: Text,
) -> Text {
    Text(headers::with_form(&head, &form))
}
