//! A multipart body as its parts, without the boundary that differs on every attempt.
//!
//! Parts are sorted by field name. Parts that share a name keep their order.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use futures_util::{FutureExt, stream};
use sha3::{Digest, Sha3_256};

use super::{json, push_field};
use crate::error::{Error, Result};

/// The canonical form of a raw body, or `None` if it is not well-formed multipart.
pub fn canonical(content_type: &str, body: &[u8]) -> Option<Vec<u8>> {
    let media_type: mime::Mime = content_type.parse().ok()?;
    let boundary = media_type.get_param(mime::BOUNDARY)?.as_str();
    let whole = stream::iter([Ok::<_, Infallible>(body.to_vec())]);
    let mut parser = multer::Multipart::new(whole, boundary);

    // The whole body is at hand, so the parser never has to wait.
    let mut parts = Vec::new();
    while let Some(field) = parser.next_field().now_or_never()?.ok()? {
        let name = field.name().unwrap_or_default().to_owned();
        let mut headers: Vec<_> = field.headers().iter().collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        let mut part = Vec::new();
        for (name, value) in headers {
            push_field(&mut part, name.as_ref());
            push_field(&mut part, value.as_ref());
        }
        push_field(&mut part, &Sha3_256::digest(field.bytes().now_or_never()?.ok()?));
        parts.push((name, part));
    }
    // With no part found, everything in the body would go uncompared.
    (!parts.is_empty()).then(|| join_sorted(parts))
}

fn join_sorted(mut parts: Vec<(String, Vec<u8>)>) -> Vec<u8> {
    parts.sort_by(|(left, _), (right, _)| left.cmp(right));
    let mut joined = Vec::new();
    for (_, part) in parts {
        push_field(&mut joined, &part);
    }
    joined
}

/// What a parser such as multer made of a multipart body.
pub struct Upload {
    /// The text fields, as JSON.
    pub fields: String,
    pub files: Vec<UploadedFile>,
}

pub struct UploadedFile {
    pub field: String,
    pub name: String,
    pub content_type: String,
    /// Where the content is, if it is not in `content`.
    pub path: Option<String>,
    pub content: Vec<u8>,
}

impl Upload {
    pub(super) fn canonical(self) -> Result<Vec<u8>> {
        let mut parts = Vec::new();
        for file in self.files {
            let hash = file.hash().map_err(|error| Error::UploadUnreadable(error.kind()))?;
            let mut part = Vec::new();
            for text in [&file.field, &file.name, &file.content_type] {
                push_field(&mut part, text.as_bytes());
            }
            push_field(&mut part, &hash);
            parts.push((file.field, part));
        }
        let fields = json::canonical(self.fields.as_bytes())?
            .ok_or(Error::option("The upload's fields must be JSON"))?;
        let mut canonical = Vec::new();
        push_field(&mut canonical, &fields);
        canonical.extend(join_sorted(parts));
        Ok(canonical)
    }
}

impl UploadedFile {
    fn hash(&self) -> io::Result<[u8; 32]> {
        let Some(path) = &self.path else {
            return Ok(Sha3_256::digest(&self.content).into());
        };
        let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
        let mut hasher = Sha3_256::new();
        loop {
            let chunk = file.fill_buf()?;
            let length = chunk.len();
            if length == 0 {
                return Ok(hasher.finalize().into());
            }
            hasher.update(chunk);
            file.consume(length);
        }
    }
}
