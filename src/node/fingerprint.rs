//! Fingerprints: at once for short content, and on another thread for long.

#![expect(clippy::too_many_arguments, reason = "an object costs more to pass than its members")]

use std::mem;

use napi::Env;
use napi::bindgen_prelude::{Either, External, PromiseRaw, Uint8ArraySlice};
use napi_derive::napi;

use super::{Result, Text};
use crate::error;
use crate::fingerprint::{self, Body, Evidence, Request, Shape, UploadedFile};

type Content<'env> = Either<String, Uint8ArraySlice<'env>>;

fn bytes<'a>(content: &'a Content) -> &'a [u8] {
    match content {
        Either::A(text) => text.as_bytes(),
        Either::B(bytes) => bytes,
    }
}

fn shape_named(name: &str) -> error::Result<Shape> {
    Ok(match name {
        "bytes" => Shape::Bytes,
        "text" => Shape::Text,
        "given" => Shape::Given,
        "parsed text" => Shape::ParsedText,
        "value" => Shape::Value,
        "upload" => Shape::Upload,
        _ => return Err(error::Error::option("A body has no such shape")),
    })
}

#[napi(catch_unwind)]
pub fn fingerprint_ref(
    sender: Option<Text>,
    #[napi(ts_arg_type = "string | Uint8Array")] content: Content,
    is_json: bool,
    members: Option<String>,
) -> Result<Text> {
    let (sender, members) =
        (sender.as_deref().unwrap_or_default(), members.map(String::into_bytes));
    Ok(Text(fingerprint::of_ref(sender, bytes(&content), is_json, members.as_deref())?))
}

#[napi(catch_unwind)]
pub fn fingerprint_sender(is_guard: bool) -> String {
    fingerprint::of_sender(is_guard)
}

#[napi(catch_unwind)]
pub fn fingerprint_caller(
    key: Text,
    earlier_id: Option<Text>,
    id: Option<Text>,
    tenant: Option<Text>,
    tenant_headers: Option<Text>,
    credentials: Option<Text>,
    cookies: Option<Text>,
    hosts: Option<Text>,
) -> Text {
    let [earlier_id, id, tenant, tenant_headers, credentials, cookies, hosts] =
        [&earlier_id, &id, &tenant, &tenant_headers, &credentials, &cookies, &hosts]
            .map(|text| text.as_deref().unwrap_or_default());
    let evidence = Evidence { id, tenant, tenant_headers, credentials, cookies, hosts };
    Text(fingerprint::of_caller(&key, earlier_id, evidence))
}

#[napi(catch_unwind)]
pub fn fingerprint_request(
    method: Text,
    url: Text,
    sender: Text,
    shape: Text,
    content_type: Text,
    #[napi(ts_arg_type = "string | Uint8Array")] content: Content,
    #[napi(ts_arg_type = "string | Uint8Array")] exact: Option<Content>,
    #[napi(ts_arg_type = "string | Uint8Array")] raw: Option<Content>,
    members: Option<String>,
) -> Result<Text> {
    let body = Body {
        shape: shape_named(&shape)?,
        content_type: &content_type,
        content: bytes(&content),
        exact: exact.as_ref().map(bytes),
        members: members.as_ref().map(String::as_bytes),
        raw: raw.as_ref().map(bytes),
        coding: None,
        files: &[],
    };
    Ok(Text(Request { method: &method, url: &url, sender: &sender, body }.fingerprint()?))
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

/// Copies of contents that are to be hashed on another thread, where JavaScript could change or
/// free the originals. They are filled a piece at a time, so as not to hold the event loop.
pub struct Staged(Vec<Option<Vec<u8>>>);

impl Staged {
    fn take(&mut self, slot: usize) -> Option<Vec<u8>> {
        self.0.get_mut(slot).and_then(mem::take)
    }
}

/// Makes one slot for each length. A slot with no length stays absent.
#[napi(catch_unwind)]
pub fn create_staged(lengths: Vec<Option<u32>>) -> External<Staged> {
    let slots = lengths.into_iter().map(|length| Some(Vec::with_capacity(length? as usize)));
    External::new(Staged(slots.collect()))
}

#[napi(catch_unwind)]
pub fn stage(staged: &mut External<Staged>, slot: u32, piece: Uint8ArraySlice) {
    staged.0[slot as usize].get_or_insert_default().extend_from_slice(&piece);
}

#[napi(catch_unwind)]
pub fn fingerprint_staged_ref<'env>(
    env: &'env Env,
    staged: &mut External<Staged>,
    sender: Option<String>,
    is_json: bool,
) -> napi::Result<PromiseRaw<'env, Either<String, Failure>>> {
    let (content, members) = (staged.take(0).unwrap_or_default(), staged.take(1));
    let sender = sender.unwrap_or_default();
    off_thread(env, move || fingerprint::of_ref(&sender, &content, is_json, members.as_deref()))
}

#[napi(object, object_to_js = false)]
pub struct StagedFile {
    pub labels: Vec<String>,
    pub cell_labels: Vec<String>,
    /// Where its content is, if that is not staged.
    pub path: Option<String>,
}

#[napi(object, object_to_js = false)]
pub struct StagedRequest {
    pub method: String,
    pub url: String,
    pub sender: String,
    pub shape: String,
    pub content_type: String,
    pub coding: Option<String>,
    pub files: Vec<StagedFile>,
}

/// The slots hold the body's `content`, `exact`, `raw` and `members`, and then each file.
#[napi(catch_unwind)]
pub fn fingerprint_staged_request<'env>(
    env: &'env Env,
    staged: &mut External<Staged>,
    request: StagedRequest,
) -> napi::Result<PromiseRaw<'env, Either<String, Failure>>> {
    let StagedRequest { method, url, sender, shape, content_type, coding, files } = request;
    let [content, exact, raw, members] = [0, 1, 2, 3].map(|slot| staged.take(slot));
    let files =
        files.into_iter().zip(4..).map(|(StagedFile { labels, cell_labels, path }, slot)| {
            UploadedFile {
                labels,
                cell_labels,
                path,
                content: staged.take(slot).unwrap_or_default(),
            }
        });
    let files: Vec<_> = files.collect();
    off_thread(env, move || {
        let body = Body {
            shape: shape_named(&shape)?,
            content_type: &content_type,
            content: content.as_deref().unwrap_or_default(),
            exact: exact.as_deref(),
            members: members.as_deref(),
            raw: raw.as_deref(),
            coding: coding.as_deref(),
            files: &files,
        };
        Request { method: &method, url: &url, sender: &sender, body }.fingerprint()
    })
}
