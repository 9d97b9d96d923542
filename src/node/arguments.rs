//! Reading arguments, with one call into V8 for each short string.

use napi::bindgen_prelude::{FromNapiValue, Object, Uint8ArraySlice, Unknown, Utf16String};
use napi::{JsValue, ValueType, sys};

use super::Text;
use crate::error::{Error, Result};
use crate::key::{self, Names};
use crate::record::{Kind, Record};
use crate::replay::Request;

/// Room for a key of the greatest length, one unit more to tell a longer one, and V8's NUL.
const KEY_ROOM: usize = key::MAX_UNITS + 2;

/// Reads a string as UTF-16, since as UTF-8 every lone surrogate would arrive as U+FFFD.
/// A string that is too long is cut, and is still too long.
fn units<'a>(value: Unknown, room: &'a mut [u16; KEY_ROOM]) -> Option<&'a [u16]> {
    let (raw, mut length) = (value.value(), 0);
    // SAFETY: both handles are live for this call, and V8 writes at most `KEY_ROOM` units.
    let status = unsafe {
        sys::napi_get_value_string_utf16(
            raw.env,
            raw.value,
            room.as_mut_ptr(),
            KEY_ROOM,
            &raw mut length,
        )
    };
    (status == sys::Status::napi_ok).then(|| &room[..length])
}

pub fn check_scope(scope: Unknown) -> Result<()> {
    key::checked_scope(scope_units(scope, &mut [0; KEY_ROOM])?).map(drop)
}

pub fn check_key(key: Unknown) -> Result<()> {
    key::storage_key(&[], None, key_units(key, &mut [0; KEY_ROOM])?).map(drop)
}

fn key_units<'a>(key: Unknown, room: &'a mut [u16; KEY_ROOM]) -> Result<&'a [u16]> {
    units(key, room).ok_or(Error::InvalidKey("must be a string"))
}

fn scope_units<'a>(scope: Unknown, room: &'a mut [u16; KEY_ROOM]) -> Result<&'a [u16]> {
    units(scope, room).ok_or(Error::InvalidScope("must be a string or a finite number"))
}

pub fn storage_key(scope: Unknown, key: Unknown, name: Option<&str>) -> Result<String> {
    let (mut scope_room, mut key_room) = ([0; KEY_ROOM], [0; KEY_ROOM]);
    let key = key_units(key, &mut key_room)?;
    key::storage_key(scope_units(scope, &mut scope_room)?, name, key)
}

pub fn given_storage_key(value: Unknown) -> Result<String> {
    let units = Utf16String::from_unknown(value);
    key::checked_storage_key(&units.map_err(|_| Error::InvalidKey("must be a string"))?)
}

/// A duration or a size. JavaScript has checked the options that it comes from.
pub fn whole(number: f64) -> u64 {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    let whole = number as u64;
    whole.min(1 << 46)
}

/// The bits of `mode` are `WANTS_RESPONSE` and `TAKES_OVER` in `lib/engine/records.js`.
pub fn request(fingerprint: Option<&str>, mode: u32, now: f64) -> Request<'_> {
    let fingerprint = fingerprint.unwrap_or_default();
    Request {
        fingerprint,
        wants_response: mode & 1 != 0,
        takes_over: mode & 2 != 0,
        now: whole(now),
    }
}

/// The member `name` of a request. Reading one costs a call into V8, so most calls never do.
pub fn member(request: Option<&Object>, name: &str) -> Option<String> {
    request?.get::<Text>(name).ok()?.map(|Text(text)| text)
}

pub fn names(request: Option<&Object>) -> Option<Names> {
    let [scope, key, name] = ["scope", "key", "name"].map(|name| member(request, name));
    Some(Names { scope: scope?, key: key?, name })
}

/// An answer's content: a value's JSON, a response's bytes, or nothing if the answer is lost.
pub enum Body<'env> {
    Json(Text),
    Bytes(Uint8ArraySlice<'env>),
    Lost,
}

impl FromNapiValue for Body<'_> {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> napi::Result<Self> {
        // SAFETY: the caller's promise about both handles is passed on.
        let value = unsafe { Unknown::from_napi_value(env, value)? };
        match value.get_type()? {
            ValueType::String => Text::from_unknown(value).map(Self::Json),
            ValueType::Undefined => Ok(Self::Lost),
            _ => Uint8ArraySlice::from_unknown(value).map(Self::Bytes),
        }
    }
}

impl Body<'_> {
    pub fn record<'a>(
        &'a self,
        fingerprint: Option<&'a str>,
        head: Option<&'a str>,
        status: u16,
    ) -> Record<'a> {
        let (fingerprint, head) = (fingerprint.unwrap_or_default(), head.unwrap_or_default());
        let lost = Record::marker(Kind::Unavailable, fingerprint);
        match self {
            Self::Json(json) => Record::value(fingerprint, json, head),
            // The work ran, so a response that could not be sent again still holds its key.
            Self::Bytes(bytes) => {
                Record::response(fingerprint, status, head, bytes).unwrap_or(lost)
            }
            Self::Lost => lost,
        }
    }
}
