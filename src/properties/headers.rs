//! The key's header, `Accept-Encoding`, `Content-Type`, and the stored headers of a response.

use super::{Parser, bytes_of, fingerprint};
use crate::headers::{self, Headers};
use crate::key;

pub const PARSER: Parser = Parser { name: "headers", samples, check };

fn samples() -> Vec<Vec<u8>> {
    bytes_of(&[
        r#" "8e03\"97\\8e";v=1"#,
        r#"order-1, "order-1""#,
        "br;q=0.5, GZip ; q=0, *",
        r#"application/json; charset="utf-16le"; a=b"#,
        r#"multipart/form-data; boundary="XX""#,
        r#"{"Location":"/é","link":["a",""],"Set-Cookie":"s","connection":"X-Hop","x-hop":2}"#,
    ])
}

fn check(text: &[u8], _edited: &[u8]) {
    let text = String::from_utf8_lossy(text);
    check_key(&text);
    check_stored(&text);
    assert_eq!(
        headers::accepts(&text, "gzip"),
        headers::accepts(&text.to_ascii_uppercase(), "gzip")
    );
    let body = b"--XX\r\nA: b\r\n\r\n1\r\n--XX--";
    assert!(fingerprint("/", &text, body).is_some(), "a content type got a request refused");
}

fn check_key(value: &str) {
    let Ok(key) = key::from_header(value) else { return };
    assert!((1..=key::MAX_UNITS).contains(&key.len()));
    assert!(key.bytes().all(|byte| matches!(byte, b' '..=b'~')));
    let quoted = format!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\""));
    assert_eq!(key::from_header(&quoted).as_ref(), Ok(&key));
    assert_eq!(key::from_header(&format!(" {value}\t")), Ok(key));
}

fn check_stored(json: &str) {
    let Some(stored) = headers::replayable(json, true) else { return };
    for (name, field) in serde_json::from_str::<Headers>(&stored).unwrap() {
        assert!(!["set-cookie", "content-length"].contains(&&*name.to_ascii_lowercase()));
        assert!(!field.texts().iter().chain([&name]).any(|it| it.contains(['\r', '\n', '\0'])));
    }
    assert!(headers::replayable(&stored, true).is_some(), "stored headers cannot be read again");
}
