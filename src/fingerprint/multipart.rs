//! A multipart body as its parts, without the boundary that differs on every attempt.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use futures_util::{FutureExt, stream};
use memchr::memmem;
use sha3::{Digest, Sha3_256};

use super::{fields, push_field};
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Parts {
    /// Each part's field name, and its canonical form.
    named: Vec<(String, Vec<u8>)>,
    /// Whether the parser passed over something that another may read. Rule 1 cannot know of this.
    pub has_gaps: bool,
}

/// How much the parser read of one part.
#[derive(PartialEq, Eq)]
struct Extent {
    headers: usize,
    content_bytes: usize,
}

/// What lies between the delimiters of a body. The parser drops a repeated header, and the start
/// of a part that has no headers, so what it read is checked against this.
fn extents_of(body: &[u8], boundary: &str) -> Option<Vec<Extent>> {
    let delimiter = format!("\r\n--{boundary}");
    let delimiter = delimiter.as_bytes();
    let finder = memmem::Finder::new(delimiter);
    let mut rest = body
        .strip_prefix(&delimiter[2..])
        .or_else(|| Some(&body[finder.find(body)? + delimiter.len()..]))?;
    let mut extents = Vec::new();
    while !rest.starts_with(b"--") {
        let (part, after) = rest.split_at(finder.find(rest)?);
        let (head, content) = part.split_at(memmem::find(part, b"\r\n\r\n")?);
        let headers = memchr::memchr_iter(b'\n', head).count();
        extents.push(Extent { headers, content_bytes: content.len() - 4 });
        rest = &after[delimiter.len()..];
    }
    Some(extents)
}

impl Parts {
    /// The parts of a raw body, or `None` if it is not well-formed multipart.
    pub fn parse(content_type: &str, body: &[u8]) -> Option<Self> {
        let media_type: mime::Mime = content_type.parse().ok()?;
        let boundary = media_type.get_param(mime::BOUNDARY)?.as_str();
        let whole = stream::iter([Ok::<_, Infallible>(body.to_vec())]);
        let mut parser = multer::Multipart::new(whole, boundary);

        // The whole body is at hand, so the parser never has to wait.
        let (mut named, mut read) = (Vec::new(), Vec::new());
        while let Some(field) = parser.next_field().now_or_never()?.ok()? {
            let name = field.name().unwrap_or_default().to_owned();
            let mut headers: Vec<_> = field.headers().iter().collect();
            headers.sort_by_key(|(name, _)| name.as_str());
            let mut part = Vec::new();
            for (name, value) in headers {
                push_field(&mut part, name.as_ref());
                push_field(&mut part, value.as_ref());
            }
            let headers = field.headers().len();
            let content = field.bytes().now_or_never()?.ok()?;
            push_field(&mut part, &Sha3_256::digest(&content));
            named.push((name, part));
            read.push(Extent { headers, content_bytes: content.len() });
        }
        let has_gaps = extents_of(body, boundary) != Some(read);
        // With no part found, everything in the body would go uncompared.
        (!named.is_empty()).then_some(Self { named, has_gaps })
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
                parts.named.push((labels.first().cloned().unwrap_or_default(), part));
            }
        }
        Ok(rules)
    }

    /// Rule 1: sorted by field name. Parts that share a name keep their order.
    pub fn by_name(&self) -> Vec<u8> {
        let mut order: Vec<_> = (0..self.named.len()).collect();
        order.sort_by_key(|at| &self.named[*at].0);
        self.join(order)
    }

    /// Rule 2: in the order of a form's fields.
    pub fn in_field_order(&self) -> Vec<u8> {
        let names: Vec<_> = self.named.iter().map(|(name, _)| name.as_bytes()).collect();
        self.join(fields::canonical_order(&names))
    }

    fn join(&self, order: Vec<usize>) -> Vec<u8> {
        let mut joined = Vec::new();
        for at in order {
            push_field(&mut joined, &self.named[at].1);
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
