//! What must hold of each parser, whatever it is given. `cargo test` tries each on seeded damage to
//! its samples, and `npm run fuzz` on what libFuzzer makes of them.

mod headers;
mod journal;
mod json;
mod multipart;
mod query;
mod record;

use crate::fingerprint::{Body, Fingerprint, Request, Shape};

pub struct Parser {
    pub name: &'static str,
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Panics if a property fails. The second text is the first with one byte changed or dropped.
    pub check: fn(&[u8], &[u8]),
}

pub const PARSERS: [Parser; 6] = [
    record::PARSER,
    journal::PARSER,
    headers::PARSER,
    multipart::PARSER,
    json::PARSER,
    query::PARSER,
];

/// How many bytes at the start of an input say how to change the rest.
pub const EDIT_BYTES: usize = 3;

impl Parser {
    pub fn run(&self, input: &[u8]) {
        let Some((&[low, high, byte], text)) = input.split_first_chunk::<EDIT_BYTES>() else {
            return;
        };
        let mut edited = text.to_vec();
        if let Some(at) = usize::from(u16::from_le_bytes([low, high])).checked_rem(text.len()) {
            edited.splice(at..=at, (byte != text[at]).then_some(byte));
        }
        (self.check)(text, &edited);
    }

    /// Repeats a piece of the text until it has `size` bytes, to show a cost that is not linear.
    pub fn run_stretched(&self, input: &[u8], size: usize) {
        let Some((&[low, high, length], text)) = input.split_first_chunk::<EDIT_BYTES>() else {
            return;
        };
        let at = usize::from(u16::from_le_bytes([low, high])) % (text.len() + 1);
        let (before, rest) = text.split_at(at);
        let piece = &rest[..rest.len().min(length.into())];
        let stretched = [before, &piece.repeat(size / piece.len().max(1)), rest].concat();
        (self.check)(&stretched, text);
    }
}

fn bytes_of(samples: &[&str]) -> Vec<Vec<u8>> {
    samples.iter().map(|sample| sample.as_bytes().to_vec()).collect()
}

/// The fingerprint of a POST whose body no parser has read. `None` if it is refused.
fn fingerprint(url: &str, content_type: &str, content: &[u8]) -> Option<String> {
    let (shape, files) = (Shape::Bytes, &[]);
    let body = Body {
        shape,
        content_type,
        content,
        exact: None,
        members: None,
        raw: None,
        coding: None,
        files,
    };
    Request { method: "POST", url, sender: "", body }.fingerprint().ok()
}

/// Whether the second request would be sent the first one's answer.
fn is_retry(fingerprints: [Option<String>; 2]) -> bool {
    let [Some(one), Some(other)] = fingerprints else { return false };
    Fingerprint::parse(&one).admit(Fingerprint::parse(&other)).is_ok()
}

fn is_same_body(content_type: &str, bodies: [&[u8]; 2]) -> bool {
    is_retry(bodies.map(|body| fingerprint("/", content_type, body)))
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    fn damage(text: &mut Vec<u8>, sample: &[u8], random: &mut fastrand::Rng) {
        let at = random.usize(..=text.len());
        let from = random.usize(..sample.len());
        let piece = match random.u8(..3) {
            0 => &[random.u8(..)],
            1 => &sample[from..sample.len().min(from + random.usize(1..12))],
            _ => &[][..],
        };
        text.splice(at..text.len().min(at + random.usize(..4)), piece.iter().copied());
    }

    #[test]
    fn every_property_holds_on_damaged_samples() {
        let mut random = fastrand::Rng::with_seed(17);
        for parser in PARSERS {
            let samples = (parser.samples)();
            for round in 0..1500 {
                let sample = &samples[round % samples.len()];
                let mut text = sample.clone();
                for _ in 0..random.usize(..4) {
                    damage(&mut text, sample, &mut random);
                }
                let byte = sample[random.usize(..sample.len())];
                let input = [&[random.u8(..), random.u8(..), byte], &text[..]].concat();
                let holds = catch_unwind(|| {
                    parser.run(&input);
                    if round % 50 == 0 {
                        parser.run_stretched(&input, 8 << 10);
                    }
                });
                assert!(holds.is_ok(), "{}: {}", parser.name, input.escape_ascii());
            }
        }
    }
}
