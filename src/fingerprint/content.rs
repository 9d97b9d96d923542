//! The canonical form of a body, as its content type calls for.
//!
//! A body that is not what its type says is compared by its bytes.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use sha3::{Digest, Sha3_256};

use super::multipart::Parts;
use super::{fields, json, push_field};
use crate::error::Result;

/// A body with its spelling taken out. `form` keeps bodies that were read differently apart.
#[derive(PartialEq, Eq)]
pub struct Canonical<'a> {
    pub form: &'static str,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Canonical<'a> {
    pub fn new(form: &'static str, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { form, bytes: bytes.into() }
    }

    /// Several views of one body, all of which count.
    pub fn all(views: &[&Canonical]) -> Self {
        let mut bytes = Vec::new();
        for view in views {
            push_field(&mut bytes, view.form.as_bytes());
            push_field(&mut bytes, &Sha3_256::digest(&view.bytes));
        }
        Self::new("all", bytes)
    }

    pub fn borrowed(&self) -> Canonical<'_> {
        Canonical::new(self.form, &*self.bytes)
    }

    pub fn digest(&self, method: &str, url: &[u8]) -> String {
        let mut prefix = Vec::with_capacity(64 + url.len());
        for field in [b"oncekey1", method.as_bytes(), url, self.form.as_bytes()] {
            push_field(&mut prefix, field);
        }
        const_hex::encode(Sha3_256::new_with_prefix(prefix).chain_update(&self.bytes).finalize())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Media {
    Json,
    Multipart,
    Form,
    Other,
}

impl Media {
    pub fn of(content_type: &str) -> Self {
        let name = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        if name == "application/json" || name.ends_with("+json") {
            Self::Json
        } else if name.starts_with("multipart/") {
            Self::Multipart
        } else if name == "application/x-www-form-urlencoded" {
            Self::Form
        } else {
            Self::Other
        }
    }
}

/// Rule 1. It also gives the parts of a multipart body, so that rule 2 need not hash them again.
pub fn by_type<'a>(content_type: &str, body: &'a [u8]) -> Result<(Canonical<'a>, Option<Parts>)> {
    let media = Media::of(content_type);
    if media == Media::Multipart
        && let Some(parts) = Parts::parse(content_type, body)
    {
        return Ok((Canonical::new("multipart", parts.by_name()), Some(parts)));
    }
    let json = if media == Media::Json { as_json(body)? } else { None };
    Ok((json.unwrap_or(Canonical::new("bytes", body)), None))
}

/// Rule 2. The bytes alone would not do for a body with gaps: they do not say which boundary counts.
pub fn of_parts(parts: &Parts, body: &[u8]) -> Canonical<'static> {
    let read = Canonical::new("multipart", parts.in_field_order());
    if parts.has_gaps { Canonical::all(&[&read, &Canonical::new("bytes", body)]) } else { read }
}

pub fn as_json(text: &[u8]) -> Result<Option<Canonical<'static>>> {
    Ok(json::canonical(text)?.map(|canonical| Canonical::new("json", canonical)))
}

/// Rule 2, for text that needs no decoding.
pub fn of_text<'a>(content_type: &str, body: &'a [u8]) -> Result<Canonical<'a>> {
    let understood = match Media::of(content_type) {
        Media::Json => as_json(body)?,
        Media::Multipart => Parts::parse(content_type, body).map(|parts| of_parts(&parts, body)),
        Media::Form => as_form(body)?,
        Media::Other => None,
    };
    Ok(understood.unwrap_or(Canonical::new("bytes", body)))
}

/// Rule 2, for bytes. The same bytes in another charset are another text.
pub fn of_bytes<'a>(content_type: &str, body: &'a [u8]) -> Result<Canonical<'a>> {
    let Some(charset) = foreign_charset(content_type).filter(|_| !body.is_empty()) else {
        return of_text(content_type, body);
    };
    if Media::of(content_type) == Media::Json
        && let (text, _, false) = charset.decode(body)
        && let Some(canonical) = as_json(text.as_bytes())?
    {
        return Ok(canonical);
    }
    let charset = Canonical::new("charset", charset.name().as_bytes());
    Ok(Canonical::all(&[&charset, &of_text(content_type, body)?]))
}

/// The charset that `content_type` names, unless that is UTF-8.
pub fn foreign_charset(content_type: &str) -> Option<&'static Encoding> {
    if !content_type.contains(';') {
        return None;
    }
    let media_type: mime::Mime = content_type.parse().ok()?;
    let label = media_type.get_param(mime::CHARSET)?;
    Encoding::for_label(label.as_str().as_bytes()).filter(|charset| *charset != UTF_8)
}

/// A flat form takes the canonical form of the object that a parser makes of it.
fn as_form(body: &[u8]) -> Result<Option<Canonical<'static>>> {
    // `curl -d` labels JSON and XML as a form. In those, `+` is not a space.
    if matches!(body.trim_ascii_start().first(), None | Some(b'{' | b'[' | b'<' | b'"')) {
        return Ok(None);
    }
    let Some(fields) = fields::Fields::parse(body) else {
        return Ok(None);
    };
    Ok(match fields.to_json() {
        Some(object) => json::canonical(&object)?.map(|bytes| Canonical::new("form", bytes)),
        None => Some(Canonical::new("fields", fields.to_bytes())),
    })
}
