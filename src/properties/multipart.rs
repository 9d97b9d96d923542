//! Multipart bodies, against the plainest reading of RFC 2046.

use super::{Parser, bytes_of, fingerprint, is_retry, is_same_body};

const TYPE: &str = "multipart/form-data; boundary=XX";

pub const PARSER: Parser = Parser { name: "multipart", samples, check };

fn samples() -> Vec<Vec<u8>> {
    bytes_of(&[
        "--XX\r\nContent-Disposition: form-data; name=\"sum\"\r\n\r\n42\r\n--XX--\r\n",
        "start\r\n--XX \r\nContent-Disposition: form-data; name=\"b[]\"; filename=\"b.txt\"\r\n\
         Content-Type: text/plain\r\n\r\none\r\n\r\n--two\r\n\
         --XX\r\nContent-Disposition: form-data; name=a\r\n\r\n\r\n--XX--\r\nend",
    ])
}

/// What each part holds after its headers, in no order.
fn contents_of(body: &[u8]) -> Vec<String> {
    let text: String = b"\r\n".iter().chain(body).map(|byte| char::from(*byte)).collect();
    let parts = text.split("\r\n--XX").skip(1).take_while(|part| !part.starts_with("--"));
    let content = |part: &str| part.split_once("\r\n\r\n").unwrap_or_default().1.to_owned();
    let mut contents: Vec<_> = parts.map(content).collect();
    contents.sort();
    contents
}

fn upload(boundary: &str, content: &[u8]) -> Option<String> {
    let head = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n");
    let body = [head.as_bytes(), content, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
    fingerprint("/", &format!("multipart/form-data; boundary={boundary}"), &body)
}

fn check(text: &[u8], edited: &[u8]) {
    if is_same_body(TYPE, [text, edited]) {
        assert_eq!(contents_of(text), contents_of(edited));
    }
    // Any bytes can be a file, under a boundary that they do not hold.
    if ![text, edited].iter().any(|it| String::from_utf8_lossy(it).contains("--Z")) {
        assert!(is_retry([upload("Z1", text), upload("Z22", text)]));
        assert_eq!(is_retry([upload("Z1", text), upload("Z1", edited)]), text == edited);
    }
}
