//! Queries and URL-encoded forms, against the reading of the URL standard.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Parser, bytes_of, fingerprint, is_retry, is_same_body};

const TYPE: &str = "application/x-www-form-urlencoded";

pub const PARSER: Parser = Parser { name: "query", samples, check };

fn samples() -> Vec<Vec<u8>> {
    bytes_of(&[
        "to=J%C3%B6rg+K&sum=42&&note",
        "a[]=1&a=2&a[0]=3&b[x][y]=%26",
        "a=%FF&b=%zz&a=%25#x",
    ])
}

fn is_same_query(queries: [&[u8]; 2]) -> bool {
    let url = |query| Some(format!("/pay?{}", str::from_utf8(query).ok()?));
    is_retry(queries.map(|query| fingerprint(&url(query)?, "", b"")))
}

/// Fields of one name keep their order.
fn fields_of(text: &[u8]) -> Vec<(String, String)> {
    let mut fields: Vec<_> = form_urlencoded::parse(text).into_owned().collect();
    fields.sort_by(|one, other| one.0.cmp(&other.0));
    fields
}

fn check(text: &[u8], edited: &[u8]) {
    let fields = fields_of(text);
    if is_same_query([text, edited]) || is_same_body(TYPE, [text, edited]) {
        assert_eq!(fields, fields_of(edited));
    }
    // Order can matter among names with brackets, and very many fields are compared as bytes.
    if fields.len() > 100_000 || fields.iter().any(|(name, _)| name.contains('[')) {
        return;
    }
    let usual = form_urlencoded::Serializer::new(String::new()).extend_pairs(&fields).finish();
    let escaped = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let reversed = fields.chunk_by(|one, other| one.0 == other.0).rev().flatten();
    let unusual: Vec<_> =
        reversed.map(|(name, value)| format!("{}={}", escaped(name), escaped(value))).collect();
    let unusual = unusual.join("&&");
    let spellings = [usual.as_bytes(), unusual.as_bytes()];
    assert!(is_same_query(spellings) && is_same_body(TYPE, spellings), "{usual} and {unusual}");
}
