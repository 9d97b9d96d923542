//! Keys, fingerprints and headers.

use std::mem;

use napi::Env;
use napi::bindgen_prelude::{Either, External, PromiseRaw, Uint8ArraySlice, Unknown};
use napi_derive::napi;

use super::{Result, arguments};
use crate::fingerprint::{self, Target, Upload, UploadedFile};
use crate::{error, headers, key};

#[napi(catch_unwind)]
pub fn storage_key(scope: Unknown, key: Unknown) -> Result<String> {
    Ok(arguments::storage_key(scope, key)?)
}

#[napi(catch_unwind)]
pub fn check_scope(scope: Unknown) -> Result<()> {
    Ok(arguments::check_scope(scope)?)
}

#[napi(catch_unwind)]
pub fn key_from_header(value: String) -> Result<String> {
    Ok(key::from_header(&value)?)
}

#[napi(catch_unwind)]
pub fn key_hash(scope: Unknown, key: Unknown) -> Result<String> {
    Ok(key::hash(&arguments::storage_key(scope, key)?))
}

#[napi(catch_unwind)]
pub fn accepts_coding(accept_encoding: String, coding: String) -> bool {
    headers::accepts(&accept_encoding, &coding)
}

#[napi(catch_unwind)]
pub fn fingerprint(
    method: String,
    url: String,
    content_type: String,
    #[napi(ts_arg_type = "string | Uint8Array")] body: Either<String, Uint8ArraySlice>,
) -> Result<String> {
    let bytes: &[u8] = match &body {
        Either::A(text) => text.as_bytes(),
        Either::B(bytes) => bytes,
    };
    Ok(fingerprint::of_body(&Target { method, url }, &content_type, bytes)?)
}

/// A rejected promise could carry no code, so a failure resolves as this.
#[napi(object, object_from_js = false)]
pub struct Failure {
    pub code: &'static str,
    pub message: String,
}

fn off_thread(
    env: &Env,
    work: impl FnOnce() -> error::Result<String> + Send + 'static,
) -> napi::Result<PromiseRaw<'_, Either<String, Failure>>> {
    env.spawn_future(async {
        let outcome = tokio::task::spawn_blocking(work).await;
        Ok(match outcome.map_err(|panic| napi::Error::from_reason(panic.to_string()))? {
            Ok(digest) => Either::A(digest),
            Err(error) => Either::B(Failure { code: error.code(), message: error.to_string() }),
        })
    })
}

/// A copy of content that is to be hashed on another thread, where JavaScript could change or free
/// the original. It is filled a piece at a time, so that copying does not hold the event loop.
pub struct Staged(Vec<u8>);

#[napi(catch_unwind)]
pub fn create_staged(length: u32) -> External<Staged> {
    External::new(Staged(Vec::with_capacity(length as usize)))
}

#[napi(catch_unwind)]
pub fn stage(staged: &mut External<Staged>, piece: Uint8ArraySlice) {
    staged.0.extend_from_slice(&piece);
}

#[napi(catch_unwind)]
pub fn fingerprint_large<'env>(
    env: &'env Env,
    method: String,
    url: String,
    content_type: String,
    staged: &mut External<Staged>,
) -> napi::Result<PromiseRaw<'env, Either<String, Failure>>> {
    let body = mem::take(&mut staged.0);
    off_thread(env, move || fingerprint::of_body(&Target { method, url }, &content_type, &body))
}

#[napi(object, object_to_js = false)]
pub struct ParsedFile {
    pub field: String,
    pub name: String,
    pub content_type: String,
    /// The path of the file that holds it, or its number of bytes among those staged.
    pub content: Either<String, u32>,
}

#[napi(catch_unwind)]
pub fn fingerprint_upload<'env>(
    env: &'env Env,
    method: String,
    url: String,
    fields: String,
    files: Vec<ParsedFile>,
    staged: &mut External<Staged>,
) -> napi::Result<PromiseRaw<'env, Either<String, Failure>>> {
    let staged = mem::take(&mut staged.0);
    off_thread(env, move || {
        let mut rest = staged.iter().copied();
        let files = files.into_iter().map(|ParsedFile { field, name, content_type, content }| {
            let (path, content) = match content {
                Either::A(path) => (Some(path), Vec::new()),
                Either::B(length) => (None, rest.by_ref().take(length as usize).collect()),
            };
            UploadedFile { field, name, content_type, path, content }
        });
        fingerprint::of_upload(&Target { method, url }, Upload { fields, files: files.collect() })
    })
}
