//! Turns a record into cells and back, sealing it as the store's options ask.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use subtle::ConstantTimeEq;

use super::head::{About, Head};
use super::{Cells, Kind, Record, tenant};
use crate::error::{Error, Result};
use crate::fingerprint::Fingerprint;
use crate::headers::Headers;
use crate::seal::{self, Place, Sealing, Secret};

const DAMAGED: Error = Error::Unreadable("it is damaged");
const INCONSISTENT: Error = Error::Unreadable("its cells do not belong together");

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a public option of its own")]
pub struct Protection {
    pub seal: bool,
    pub aad: bool,
    pub fingerprint_seal: bool,
    pub require_sealed: bool,
}

/// How one stored record is protected.
#[derive(Default, PartialEq, Eq)]
struct Form {
    content: Option<Sealing>,
    /// The secret that protects the fingerprint, apart from the seal on the head.
    fingerprint: Option<usize>,
}

/// The default codec has no secret, so it reads and writes plain records.
#[derive(Default)]
pub struct Codec {
    pub table: String,
    /// The first writes, and all read.
    pub secrets: Vec<Secret>,
    pub protection: Protection,
}

impl Codec {
    fn place<'a>(&'a self, row_key: &'a str, column: &'a str) -> Place<'a> {
        Place { table: &self.table, row_key, column }
    }

    fn current_form(&self, record: &Record) -> Form {
        if self.secrets.is_empty() || record.is_blank() {
            return Form::default();
        }
        let Protection { seal, aad, fingerprint_seal, .. } = self.protection;
        let fingerprint = Fingerprint::parse(record.fingerprint).first_three();
        let is_exposed = !fingerprint.cell.is_empty() || !(seal || fingerprint.is_cell_only());
        Form {
            content: seal.then_some(Sealing { secret: 0, bound: aad }),
            fingerprint: (fingerprint_seal && is_exposed).then_some(0),
        }
    }

    pub fn encode(&self, row_key: &str, record: &Record) -> Result<String> {
        let form = self.current_form(record);
        let seal = |column, plain: &[u8]| {
            self.secrets[0].seal(self.place(row_key, column), self.protection.aad, plain)
        };

        let mut about = About::new(record);
        let mut headers = Headers::new();
        if record.kind == Kind::Response {
            headers = serde_json::from_str(&record.head).map_err(|_| DAMAGED)?;
        }
        let parts = Fingerprint::parse(record.fingerprint);
        let mut fingerprint = Cow::Borrowed(parts.cell);
        about.keyed = form.fingerprint.is_some() && !parts.cell.is_empty();
        if about.keyed {
            fingerprint = self.secrets[0].keyed_fingerprint(row_key, parts.cell).into();
        }
        if form.content.is_some() {
            parts.cell.clone_into(&mut about.digest);
        } else if about.keyed {
            about.sealed_digest = seal("fingerprint", parts.cell.as_bytes())?;
        }
        parts.by.clone_into(&mut about.by);
        if form.content.is_some() || form.fingerprint.is_none() {
            parts.request.clone_into(&mut about.request);
            parts.caller.clone_into(&mut about.caller);
            parts.owner.clone_into(&mut about.owner);
            parts.members.clone_into(&mut about.members);
        } else {
            if !parts.first_three().is_cell_only() {
                about.sealed_request = seal("request", parts.first_three().to_text().as_bytes())?;
            }
            if !parts.owner.is_empty() || !parts.members.is_empty() {
                about.sealed_parts = seal("parts", record.fingerprint.as_bytes())?;
            }
        }

        let head = Head { about: Some(about), headers };
        let mut head = serde_json::to_string(&head).map_err(|_| DAMAGED)?;
        if form.content.is_some() {
            head = seal("headers", head.as_bytes())?;
        }
        let body = match record.kind {
            Kind::Pending | Kind::Unavailable => Cow::Borrowed(""),
            _ if form.content.is_some() => seal("body", record.body)?.into(),
            Kind::Value => str::from_utf8(record.body).map_err(|_| DAMAGED)?.into(),
            Kind::Response => BASE64_STANDARD.encode(record.body).into(),
        };
        let status = record.status;
        Ok(Cells { status, fingerprint: &fingerprint, headers: &head, body: &body }.pack())
    }

    /// Lends the record in `stored` to `read`.
    pub fn decode<T>(
        &self,
        row_key: &str,
        stored: &str,
        read: impl FnOnce(&Record) -> Result<T>,
    ) -> Result<T> {
        self.open(row_key, stored, |record, _| read(record))
    }

    /// `stored` in the current form, or `None` if it is in that form already.
    pub fn reseal(&self, row_key: &str, stored: &str) -> Result<Option<String>> {
        self.open(row_key, stored, |record, form| {
            let outdated = *form != self.current_form(record);
            outdated.then(|| self.encode(row_key, record)).transpose()
        })
    }

    fn open<T>(
        &self,
        row_key: &str,
        stored: &str,
        read: impl FnOnce(&Record, &Form) -> Result<T>,
    ) -> Result<T> {
        let admit = |record: &Record, form: &Form| {
            let is_bound = form.content.is_some_and(|sealing| sealing.bound);
            if self.protection.require_sealed && !is_bound && !record.is_blank() {
                return Err(Error::Unreadable("it is not sealed and bound, as requireSealed asks"));
            }
            read(record, form)
        };
        if stored.starts_with('{') {
            return admit(&tenant::read(stored)?, &Form::default());
        }

        let cells = Cells::unpack(stored)?;
        let (head, content) = if seal::is_sealed(cells.headers) {
            let (plain, sealing) = self.unseal(row_key, "headers", cells.headers)?;
            (Cow::Owned(plain), Some(sealing))
        } else {
            (Cow::Borrowed(cells.headers.as_bytes()), None)
        };
        let Head { about, headers } = serde_json::from_slice(&head).map_err(|_| DAMAGED)?;
        let (kind, metadata) = match &about {
            None => (Kind::Response, ""),
            Some(about) if !about.is_of_known_version() => {
                return Err(Error::Unreadable("a later version of oncekey wrote it"));
            }
            Some(about) if about.status != cells.status => return Err(INCONSISTENT),
            Some(about) => (about.kind, about.metadata.as_str()),
        };
        let (fingerprint, keyed_with) = match &about {
            Some(about) => self.open_fingerprint(row_key, about, content, cells.fingerprint)?,
            None => (cells.fingerprint.to_owned(), None),
        };
        let body = self.open_body(row_key, kind, content, cells.body)?;

        let record = match kind {
            Kind::Pending | Kind::Unavailable => Record::marker(kind, &fingerprint),
            Kind::Value if metadata.is_empty() => Record::value(&fingerprint, json(&body)?, ""),
            Kind::Value => Record::value(&fingerprint, json(&body)?, json(metadata.as_bytes())?),
            Kind::Response => {
                let headers = serde_json::to_string(&headers).map_err(|_| DAMAGED)?;
                Record::response(&fingerprint, cells.status, &headers, &body)?
            }
        };
        let record = record.with_facts(about.as_ref().map(About::facts).unwrap_or_default());
        admit(&record, &Form { content, fingerprint: keyed_with })
    }

    fn unseal(&self, row_key: &str, column: &str, cell: &str) -> Result<(Vec<u8>, Sealing)> {
        seal::unseal(&self.secrets, self.place(row_key, column), cell)
    }

    /// The whole fingerprint, and the secret that protects it.
    fn open_fingerprint(
        &self,
        row_key: &str,
        about: &About,
        content: Option<Sealing>,
        cell: &str,
    ) -> Result<(String, Option<usize>)> {
        let (digest, keyed_with) = self.open_digest(row_key, about, content, cell)?;
        let (column, sealed) = match (&*about.sealed_parts, &*about.sealed_request) {
            ("", "") => return Ok((about.fingerprint(&digest).to_text(), keyed_with)),
            ("", sealed) => ("request", sealed),
            (sealed, _) => ("parts", sealed),
        };
        let (plain, sealing) = self.unseal(row_key, column, sealed)?;
        let parts = Fingerprint::parse(str::from_utf8(&plain).map_err(|_| DAMAGED)?);
        if parts.cell != digest {
            return Err(INCONSISTENT);
        }
        Ok((Fingerprint { by: &about.by, ..parts }.to_text(), Some(sealing.secret)))
    }

    /// The unkeyed digest, once its cell proves unchanged, and the secret it is keyed with.
    fn open_digest(
        &self,
        row_key: &str,
        about: &About,
        content: Option<Sealing>,
        cell: &str,
    ) -> Result<(String, Option<usize>)> {
        let (digest, sealing) = match content {
            Some(sealing) => (about.digest.clone(), sealing),
            None if about.keyed => {
                let (plain, sealing) = self.unseal(row_key, "fingerprint", &about.sealed_digest)?;
                (String::from_utf8(plain).map_err(|_| DAMAGED)?, sealing)
            }
            None => return Ok((cell.to_owned(), None)),
        };
        let keyed_with = about.keyed.then_some(sealing.secret);
        let keyed = keyed_with.map(|index| self.secrets[index].keyed_fingerprint(row_key, &digest));
        let expected = keyed.as_ref().unwrap_or(&digest);
        if bool::from(expected.as_bytes().ct_ne(cell.as_bytes())) {
            return Err(INCONSISTENT);
        }
        Ok((digest, keyed_with))
    }

    fn open_body<'a>(
        &self,
        row_key: &str,
        kind: Kind,
        content: Option<Sealing>,
        cell: &'a str,
    ) -> Result<Cow<'a, [u8]>> {
        Ok(match (kind, content) {
            (Kind::Pending | Kind::Unavailable, _) => Cow::Borrowed(&[]),
            (_, Some(of_head)) => match self.unseal(row_key, "body", cell)? {
                (plain, of_body) if of_body == of_head => plain.into(),
                _ => return Err(INCONSISTENT),
            },
            (Kind::Value, None) => cell.as_bytes().into(),
            (Kind::Response, None) => BASE64_STANDARD.decode(cell).map_err(|_| DAMAGED)?.into(),
        })
    }
}

fn json(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).map_err(|_| DAMAGED)?;
    serde_json::from_str::<IgnoredAny>(text).map_err(|_| DAMAGED)?;
    Ok(text)
}
