//! One byte string for each JSON value, however it was written.
//!
//! `serde_json` checks the syntax and decodes escapes. Its `Value` is of no use here: it rounds
//! numbers and refuses lone surrogates, so different requests would look alike.

use std::borrow::Cow;
use std::io::Write;
use std::ops::Range;

use serde::de::{Deserializer, IgnoredAny, Visitor};
use sha3::{Digest, Sha3_256};

use super::push_field;
use crate::error::{Error, Result};

const MAX_DEPTH: usize = 512;
/// A longer object is replaced by its hash, so that sorting its parents does not copy it again.
const LONGEST_INLINE_OBJECT: usize = 4096;

/// The canonical form of `text`, or `None` if it is not JSON.
pub fn canonical(text: &[u8]) -> Result<Option<Vec<u8>>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    if serde_json::from_slice::<IgnoredAny>(text).is_err() {
        return Ok(None);
    }
    let output = Vec::with_capacity(text.len() + 16);
    let mut walker = Walker { rest: text, output };
    walker.value(0)?;
    Ok(Some(walker.output))
}

/// Walks text that is known to be valid JSON.
struct Walker<'a> {
    rest: &'a [u8],
    output: Vec<u8>,
}

impl<'a> Walker<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        self.take(self.rest.iter().take_while(|byte| wanted(**byte)).count())
    }

    /// The first byte of the next token. In valid JSON, commas and colons add nothing.
    fn peek(&mut self) -> u8 {
        self.take_while(|byte| byte.is_ascii_whitespace() || matches!(byte, b',' | b':'));
        self.rest[0]
    }

    fn value(&mut self, depth: usize) -> Result<()> {
        match self.peek() {
            b'[' | b'{' if depth == MAX_DEPTH => return Err(Error::TooDeep),
            b'[' => self.array(depth + 1)?,
            b'{' => self.object(depth + 1)?,
            b'"' => self.string(),
            letter @ (b't' | b'f' | b'n') => {
                self.take_while(|byte| byte.is_ascii_lowercase());
                self.output.push(letter);
            }
            _ => self.number(),
        }
        Ok(())
    }

    fn array(&mut self, depth: usize) -> Result<()> {
        self.take(1);
        self.output.push(b'[');
        while self.peek() != b']' {
            self.value(depth)?;
        }
        self.take(1);
        self.output.push(b']');
        Ok(())
    }

    fn object(&mut self, depth: usize) -> Result<()> {
        self.take(1);
        let start = self.output.len();
        let mut members: Vec<(Range<usize>, usize)> = Vec::new();
        while self.peek() != b'}' {
            let name_start = self.output.len() - start;
            self.string();
            let name = name_start..self.output.len() - start;
            self.value(depth)?;
            members.push((name, self.output.len() - start));
        }
        self.take(1);

        let written = self.output.split_off(start);
        // Of members with one name the last counts, as in `JSON.parse`.
        members.reverse();
        members.sort_by_key(|(name, _)| &written[name.clone()]);
        members.dedup_by_key(|(name, _)| &written[name.clone()]);
        self.output.push(b'{');
        for (name, end) in members {
            self.output.extend_from_slice(&written[name.start..end]);
        }
        self.output.push(b'}');

        if self.output.len() - start > LONGEST_INLINE_OBJECT {
            let hash = Sha3_256::digest(&self.output[start..]);
            self.output.truncate(start);
            self.output.push(b'#');
            self.output.extend_from_slice(&hash);
        }
        Ok(())
    }

    fn string(&mut self) {
        let mut end = 1;
        while self.rest[end] != b'"' {
            end += if self.rest[end] == b'\\' { 2 } else { 1 };
        }
        let quoted = self.take(end + 1);
        let decoded = serde_json::Deserializer::from_slice(quoted).deserialize_bytes(Wtf8);
        self.output.push(b'"');
        push_field(&mut self.output, &decoded.expect("the text is valid JSON"));
    }

    /// Writes the significant digits and a power of ten, so `1.50` and `15e-1` agree exactly.
    fn number(&mut self) {
        let sign = self.take_while(|byte| byte == b'-');
        let mantissa = self.take_while(|byte| byte.is_ascii_digit() || byte == b'.');
        self.take_while(|byte| matches!(byte, b'e' | b'E'));
        let exponent = self.take_while(|byte| matches!(byte, b'0'..=b'9' | b'+' | b'-'));

        self.output.push(b'd');
        let significant = |byte: &u8| matches!(byte, b'1'..=b'9');
        if let (Some(first), Some(last)) =
            (mantissa.iter().position(significant), mantissa.iter().rposition(significant))
        {
            self.output.extend_from_slice(sign);
            self.output.extend(mantissa[first..=last].iter().filter(|byte| **byte != b'.'));
            let point = mantissa.iter().position(|byte| *byte == b'.').unwrap_or(mantissa.len());
            let shift = point as i128 - last as i128 - i128::from(last < point);
            let exponent = String::from_utf8_lossy(exponent);
            let written = match exponent.parse::<i64>() {
                Ok(power) => write!(self.output, "e{}", i128::from(power) + shift),
                Err(_) if exponent.is_empty() => write!(self.output, "e{shift}"),
                // An exponent past 64 bits is compared as written.
                Err(_) => write!(self.output, "e{shift}e{exponent}"),
            };
            written.expect("a Vec accepts every write");
        }
        self.output.push(b';');
    }
}

/// Takes a JSON string as bytes, which lets a lone surrogate through.
struct Wtf8;

impl<'de> Visitor<'de> for Wtf8 {
    type Value = Cow<'de, [u8]>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> std::result::Result<Self::Value, E> {
        Ok(Cow::Borrowed(bytes))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> std::result::Result<Self::Value, E> {
        Ok(Cow::Owned(bytes.to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form(text: &str) -> Vec<u8> {
        canonical(text.as_bytes()).unwrap().unwrap()
    }

    #[test]
    fn each_group_has_a_form_of_its_own() {
        let groups: &[&[&str]] = &[
            &["0", "-0", "0.00", "0e99"],
            &["150", "1.5e2", "1500E-1", "150.0", "0.015e+4"],
            &["15"],
            &["-15"],
            &["0.15", "15e-2"],
            &["9007199254740992"],
            &["9007199254740993"],
            &["1e99999999999999999999"],
            &["1e99999999999999999998"],
            &[r#""15""#, r#""\u0031\u0035""#],
            &[r#""😀""#, r#""\ud83d\uDE00""#],
            &[r#""\ud800""#],
            &[r#""\ud801""#],
            &[r#""\ufffd""#],
            &[r#"{"a":1,"b":[]}"#, "\u{feff} { \"b\" : [ ],\r\n\"a\":0, \"a\":1 } "],
            &["[1,5]"],
            &["[true,false,null]"],
            &["[[true],false,null]"],
        ];
        for (index, group) in groups.iter().enumerate() {
            for (other_index, other) in groups.iter().enumerate() {
                for text in *group {
                    assert_eq!(form(text) == form(other[0]), index == other_index, "{text}");
                }
            }
        }
    }

    #[test]
    fn refuses_only_what_is_deeper_than_512() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(canonical(nested(512).as_bytes()).is_ok());
        assert_eq!(canonical(nested(513).as_bytes()), Err(Error::TooDeep));
        assert_eq!(canonical(nested(1_000_000).as_bytes()), Err(Error::TooDeep));
    }

    #[test]
    fn damaged_text_is_json_or_not_and_never_panics() {
        let sample = r#"{"a":[1.5e-3,true,null,"x\"\\\ud800\u00e9\ud83d\ude00"],"b":{"":-0}}"#;
        let mut random = fastrand::Rng::with_seed(2);
        let mut still_json = 0;
        for _ in 0..50_000 {
            let mut text = sample.as_bytes().to_vec();
            for _ in 0..random.usize(1..3) {
                let from_sample = text[random.usize(..text.len())];
                let at = random.usize(..text.len());
                text[at] = if random.bool() { from_sample } else { random.u8(..) };
            }
            still_json += usize::from(canonical(&text).unwrap().is_some());
        }
        assert!(still_json > 1000);
    }
}
