//! A string that crosses between JavaScript and Rust at less cost than a `String`. Nearly every
//! call passes a record, and most records are short and ASCII.

use std::mem::MaybeUninit;
use std::ops::Deref;

use napi::bindgen_prelude::{FromNapiValue, ToNapiValue};
use napi::sys;

const ROOM: usize = 4096;
/// V8 writes whole characters and a NUL, so a string that it has cut leaves at most this much.
const SLACK: usize = 4;

pub struct Text(pub String);

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl FromNapiValue for Text {
    /// One call reads a short string, where a `String` first asks for its length.
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> napi::Result<Self> {
        let (mut room, mut length) = ([MaybeUninit::<u8>::uninit(); ROOM], 0);
        let start = room.as_mut_ptr().cast::<u8>();
        // SAFETY: the caller promises that both handles are live. V8 writes at most `ROOM` bytes,
        // of which the first `length` are UTF-8: it replaces a lone surrogate.
        unsafe {
            let status =
                sys::napi_get_value_string_utf8(env, value, start.cast(), ROOM, &raw mut length);
            if status != sys::Status::napi_ok || length >= ROOM - SLACK {
                return String::from_napi_value(env, value).map(Self);
            }
            Ok(Self(String::from_utf8_unchecked(std::slice::from_raw_parts(start, length).into())))
        }
    }
}

impl ToNapiValue for Text {
    /// V8 copies Latin-1 as it is, and has to decode UTF-8.
    unsafe fn to_napi_value(env: sys::napi_env, Self(text): Self) -> napi::Result<sys::napi_value> {
        let mut value = std::ptr::null_mut();
        // SAFETY: the caller promises that `env` is live, and V8 copies the bytes before it returns.
        unsafe {
            if !text.is_ascii() {
                return String::to_napi_value(env, text);
            }
            let (start, length) = (text.as_ptr().cast(), text.len().cast_signed());
            napi::check_status!(sys::napi_create_string_latin1(
                env,
                start,
                length,
                &raw mut value
            ))?;
        }
        Ok(value)
    }
}
