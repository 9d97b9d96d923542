//! A multipart body as its parts, without the boundary that differs on every attempt.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use futures_util::{FutureExt, stream};
use sha3::{Digest, Sha3_256};

use super::{fields, push_field};
use crate::error::{Error, Result};

/// Each part's field name, and its canonical form.
#[derive(Default)]
pub struct Parts(Vec<(String, Vec<u8>)>);

impl Parts {
    /// The parts of a raw body, or `None` if it is not well-formed multipart.
    pub fn parse(content_type: &str, body: &[u8]) -> Option<Self> {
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
        (!parts.is_empty()).then_some(Self(parts))
    }

    /// The files that a parser took out of a body, under rule 1 and under rule 2.
    pub fn of_files(files: &[UploadedFile]) -> Result<[Self; 2]> {
        let mut rules = [Self::default(), Self::default()];
        for file in files {
            let hash = file.hash().map_err(|error| Error::UploadUnreadable(error.kind()))?;
            for (parts, labels) in rules.iter_mut().zip([&file.cell_labels, &file.labels]) {
                let mut part = Vec::new();
                for text in labels {
                    push_field(&mut part, text.as_bytes());
                }
                push_field(&mut part, &hash);
                parts.0.push((labels.first().cloned().unwrap_or_default(), part));
            }
        }
        Ok(rules)
    }

    /// Rule 1: sorted by field name. Parts that share a name keep their order.
    pub fn by_name(&self) -> Vec<u8> {
        let mut order: Vec<_> = (0..self.0.len()).collect();
        order.sort_by_key(|at| &self.0[*at].0);
        self.join(order)
    }

    /// Rule 2: in the order of a form's fields.
    pub fn in_field_order(&self) -> Vec<u8> {
        let names: Vec<_> = self.0.iter().map(|(name, _)| name.as_bytes()).collect();
        self.join(fields::canonical_order(&names))
    }

    fn join(&self, order: Vec<usize>) -> Vec<u8> {
        let mut joined = Vec::new();
        for at in order {
            push_field(&mut joined, &self.0[at].1);
        }
        joined
    }
}

pub struct UploadedFile {
    /// Its field's name, its own name and its type.
    pub labels: Vec<String>,
    /// The same for rule 1, which knows only multer's words for them.
    pub cell_labels: Vec<String>,
    /// Where the content is, if it is not in `content`.
    pub path: Option<String>,
    pub content: Vec<u8>,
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
