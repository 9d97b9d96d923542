//! What a record says about its run, apart from the answer.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::Step;

const MAX_ROUTE_BYTES: usize = 1024;
const MAX_METADATA_UNITS: usize = 64 << 10;

/// Each is 0 or empty if it is not known, as in a record that release 0.1.0 wrote.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Facts<'a> {
    /// Milliseconds since 1970, on the clock of the process that reserved the key.
    pub started_at: u64,
    /// Likewise, when the key was last taken over.
    pub taken_over_at: u64,
    /// Likewise: until then, the run that saved this record without its answer may still give one.
    pub awaited_until: u64,
    /// An HTTP request's method and path.
    pub route: &'a str,
    /// JSON.
    pub metadata: &'a str,
    /// Only where the row key is a hash, which does not show the scope.
    pub scope_hash: &'a str,
    /// Likewise: the name of a wrapped function, percent-encoded.
    pub name: &'a str,
    pub steps: &'a [Step],
    /// That of the response which was sent as the run was last interrupted.
    pub sent_status: u16,
}

/// A request's route and metadata. They only help to find a record, so they must never be why a
/// store refuses one: they are kept as ASCII, and what is long is left out.
pub struct Note<'a> {
    route: Cow<'a, str>,
    metadata: Cow<'a, str>,
}

impl<'a> Note<'a> {
    /// `metadata` is JSON.
    pub fn new(route: Option<&'a str>, metadata: Option<&'a str>) -> Self {
        let route = route.unwrap_or_default();
        let longest = route.len().min(MAX_ROUTE_BYTES);
        let start = (0..=longest).rev().find_map(|end| route.get(..end)).unwrap_or("");
        let fits = |json: &&str| json.encode_utf16().nth(MAX_METADATA_UNITS).is_none();
        Self {
            route: utf8_percent_encode(start, CONTROLS).into(),
            metadata: ascii_json(metadata.filter(fits).unwrap_or_default()),
        }
    }

    pub fn facts(&self, started_at: u64) -> Facts<'_> {
        Facts { started_at, route: &self.route, metadata: &self.metadata, ..Facts::default() }
    }
}

fn ascii_json(json: &str) -> Cow<'_, str> {
    if json.is_ascii() {
        return json.into();
    }
    let mut ascii = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => ascii.push(byte.into()),
            None => write!(ascii, "\\u{unit:04x}").expect("a String takes any text"),
        }
    }
    ascii.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_is_short_ascii() {
        let note = Note::new(Some("POST /é\n"), Some(r#"{"a":"€😀"}"#));
        assert_eq!(note.route, "POST /%C3%A9%0A");
        assert_eq!(note.metadata, r#"{"a":"\u20ac\ud83d\ude00"}"#);
        let long = "é".repeat(MAX_METADATA_UNITS + 1);
        let note = Note::new(Some(&long), Some(&long));
        assert_eq!((note.route.len(), note.metadata.len()), (3 * MAX_ROUTE_BYTES, 0));
    }
}
