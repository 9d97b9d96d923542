//! The fingerprint of an HTTP request, from whatever the host could see of its body.

use std::borrow::Cow;

use super::content::{self, Canonical, Media};
use super::fields::Fields;
use super::multipart::{Parts, UploadedFile};
use super::{Fingerprint, push_field};
use crate::error::{Error, Result};

pub struct Request<'a> {
    pub method: &'a str,
    pub url: &'a str,
    /// A fingerprint with no digests, which says who sent it.
    pub sender: &'a str,
    pub body: Body<'a>,
}

/// What a body's `content` is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Bytes, in the charset that the content type names.
    Bytes,
    /// The body's text.
    Text,
    /// Bytes or text that the app gave in place of the body. They need not be a form if it is one.
    Given,
    /// A string that a parser made: the body's text, or the value of a JSON string.
    ParsedText,
    /// The JSON of a value.
    Value,
    /// The JSON of the text fields of a multipart body, beside its `files`.
    Upload,
}

#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub shape: Shape,
    pub content_type: &'a str,
    pub content: &'a [u8],
    /// What rule 2 reads in place of `content`: the bytes inflated, or a description in JSON of a
    /// value that JSON itself cannot hold.
    pub exact: Option<&'a [u8]>,
    /// What rule 3 reads in place of `exact`: a description that names no class of the app's.
    pub members: Option<&'a [u8]>,
    /// The bytes that a parser kept beside what it made of them.
    pub raw: Option<&'a [u8]>,
    /// The `Content-Encoding` of bytes that could not be inflated.
    pub coding: Option<&'a str>,
    pub files: &'a [UploadedFile],
}

impl Request<'_> {
    pub fn fingerprint(&self) -> Result<String> {
        let Self { method, url, sender, body } = self;
        let [cell_files, files] = Parts::of_files(body.files)?;
        let (content, parts) = body.content()?;
        let first = body.with_files(content.borrowed(), || cell_files.by_name());
        let second = body.with_files(body.refined(&content, parts)?, || files.in_field_order());
        let second = body.with_raw(second)?;

        let cell = first.digest(method, url.as_bytes());
        let target = canonical_url(url);
        // For most requests the two rules hash the same bytes.
        let is_same = *target == *url.as_bytes() && first == second;
        let request = if is_same { cell.clone() } else { second.digest(method, &target) };
        let mut members = String::new();
        if let Some(description) = body.members {
            // An instance that shows only its JSON is the same as a plain object.
            let body =
                Body { exact: (description != body.content).then_some(description), ..*body };
            let third = body.with_files(body.refined(&content, None)?, || files.in_field_order());
            members = body.with_raw(third)?.digest(method, &target);
        }
        let (cell, request, members) = (&cell, &request, &members);
        Ok(Fingerprint { cell, request, members, ..Fingerprint::parse(sender) }.to_text())
    }
}

impl Body<'_> {
    /// The content under rule 1.
    fn content(&self) -> Result<(Canonical<'_>, Option<Parts>)> {
        match self.shape {
            Shape::Value | Shape::Upload => Ok((json(self.content)?, None)),
            // A lenient JSON parser gives the string "1" where a text parser gives a number's source.
            Shape::ParsedText if !opens_object_or_array(self.content) => {
                Ok((Canonical::new("bytes", self.content), None))
            }
            _ => content::by_type(self.content_type, self.content),
        }
    }

    /// The content under rule 2, given what rule 1 made of it.
    fn refined<'a>(&'a self, first: &'a Canonical, parts: Option<Parts>) -> Result<Canonical<'a>> {
        let Self { shape, content_type, content, .. } = *self;
        let media = Media::of(content_type);
        let renamed = |form| Canonical { form, ..first.borrowed() };
        Ok(match (shape, self.exact, self.coding) {
            (Shape::Bytes, Some(inflated), _) => content::of_bytes(content_type, inflated)?,
            (Shape::Bytes, None, Some(coding)) => Canonical::all(&[
                &Canonical::new("coding", coding.as_bytes()),
                &Canonical::new("bytes", content),
            ]),
            (_, Some(description), _) => Canonical { form: "described", ..json(description)? },
            (Shape::Value, ..) if media == Media::Form => renamed("form"),
            (Shape::Value | Shape::Upload | Shape::Given, ..) => first.borrowed(),
            // A string that holds JSON is not the object that it spells.
            (Shape::ParsedText, ..) if first.form == "json" => renamed("json text"),
            (Shape::Bytes, ..) if content::foreign_charset(content_type).is_some() => {
                content::of_bytes(content_type, content)?
            }
            _ if media == Media::Json => first.borrowed(),
            _ => match parts {
                Some(parts) => content::of_parts(&parts, content),
                None => content::of_text(content_type, content)?,
            },
        })
    }

    fn with_files<'a>(&self, fields: Canonical<'a>, files: impl Fn() -> Vec<u8>) -> Canonical<'a> {
        if self.shape != Shape::Upload {
            return fields;
        }
        let mut bytes = Vec::new();
        push_field(&mut bytes, &fields.bytes);
        bytes.extend(files());
        Canonical::new(if fields.form == "json" { "upload" } else { "described upload" }, bytes)
    }

    /// A parser can lose what the raw bytes hold, such as the last digits of a long number, and a
    /// middleware can add what they lack. So both count, unless they say the same.
    fn with_raw<'a>(&self, parsed: Canonical<'a>) -> Result<Canonical<'a>> {
        let Some(raw) = self.raw else {
            return Ok(parsed);
        };
        // A JSON parser can be set to take any content type.
        let as_json = if self.shape == Shape::Value { content::as_json(raw)? } else { None };
        let raw = as_json.map_or_else(|| content::of_bytes(self.content_type, raw), Ok)?;
        Ok(if raw == parsed { parsed } else { Canonical::all(&[&raw, &parsed]) })
    }
}

fn json(text: &[u8]) -> Result<Canonical<'static>> {
    content::as_json(text)?.ok_or(Error::option("A parsed body must be given as JSON"))
}

fn opens_object_or_array(text: &[u8]) -> bool {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    matches!(text.trim_ascii_start().first(), Some(b'{' | b'['))
}

/// The path as it was sent, and the query as its fields.
fn canonical_url(url: &str) -> Cow<'_, [u8]> {
    // A router cuts the URL at a `#`, which decoding would confuse with `%23`.
    let parts = url.split_once('?').filter(|_| !url.contains('#'));
    match parts.and_then(|(path, query)| Some((path, Fields::parse(query.as_bytes())?.to_bytes())))
    {
        Some((path, fields)) if fields.is_empty() => path.as_bytes().into(),
        Some((path, fields)) => [path.as_bytes(), b"?", &fields].concat().into(),
        None => url.as_bytes().into(),
    }
}
