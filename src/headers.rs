//! Which response headers belong to an answer, and whether a retry can read its encoding.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// These describe one connection, one moment or one client's session.
const NEVER_REPLAYED: [&str; 12] = [
    "connection",
    "date",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "set-cookie",
    "set-cookie2",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub type Headers = BTreeMap<String, Field>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Field {
    Text(String),
    Number(serde_json::Number),
    List(Vec<String>),
}

impl Field {
    pub fn texts(&self) -> &[String] {
        match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::Number(_) => &[],
            Self::List(texts) => texts,
        }
    }
}

/// Middleware treats a body by its JavaScript type, so a replay must reach it in the type that the
/// first response had. `none` is a body that the framework made up, and `raw` one that was written
/// past the framework. JSON has no form.
const FORMS: [&str; 5] = ["text", "bytes", "stream", "none", "raw"];
/// A record gives its form by the removal of a header that no response has, so that a release
/// that does not look for the mark does nothing with it.
const FORM_MARK: &str = "\"oncekey-as-";

/// `json` is an object of headers.
pub fn with_form(json: &str, form: &str) -> String {
    let members = json.strip_suffix('}').unwrap_or(json);
    let comma = if members == "{" { "" } else { "," };
    format!("{members}{comma}{FORM_MARK}{form}\":[]}}")
}

pub fn form_of(json: &str) -> Option<&'static str> {
    let named = |rest: &str| {
        let (name, _) = rest.split_once("\":[]")?;
        FORMS.into_iter().find(|form| *form == name)
    };
    json.split(FORM_MARK).skip(1).find_map(named)
}

/// The headers of `json` that a replay repeats, as JSON. `None` if Node could not send them.
pub fn replayable(json: &str, has_body: bool) -> Option<String> {
    let given: Headers = serde_json::from_str(json).ok()?;
    let mut headers = Headers::new();
    for (mut name, field) in given {
        if !is_token(&name) || !field.texts().iter().all(|text| is_field_value(text)) {
            return None;
        }
        name.make_ascii_lowercase();
        headers.insert(name, field);
    }
    if let Some(connection) = headers.remove("connection") {
        for name in connection.texts().iter().flat_map(|list| list.split(',')) {
            headers.remove(&name.trim().to_ascii_lowercase());
        }
    }
    // A replay counts its own bytes. Only an answer to HEAD states a length that it does not send.
    headers.retain(|name, _| {
        !(NEVER_REPLAYED.contains(&name.as_str()) || (has_body && name == "content-length"))
    });
    serde_json::to_string(&headers).ok()
}

fn is_token(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty() && name.bytes().all(allowed)
}

fn is_field_value(text: &str) -> bool {
    text.chars().all(|character| matches!(character, '\t' | ' '..='~' | '\u{80}'..='\u{ff}'))
}

/// Whether an `Accept-Encoding` value admits `coding`. A client that sent none is given plain bytes.
pub fn accepts(accept_encoding: &str, coding: &str) -> bool {
    let admitted = |wanted: &str| {
        accept_encoding.split(',').find_map(|entry| {
            let (name, weight) = entry.split_once(';').unwrap_or((entry, "q=1"));
            let weight = weight.trim().trim_start_matches(['q', 'Q', '=']).parse::<f32>();
            let is_wanted = name.trim().eq_ignore_ascii_case(wanted);
            is_wanted.then(|| weight.is_ok_and(|weight| weight > 0.0))
        })
    };
    admitted(coding).or_else(|| admitted("*")).unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_what_belongs_to_the_answer() {
        let given = r#"{"Location":"/a","link":["a","b"],"Set-Cookie":["s=1"],"date":"x",
            "connection":"close, X-Hop","x-hop":"1","content-length":2}"#;
        assert_eq!(replayable(given, true).unwrap(), r#"{"link":["a","b"],"location":"/a"}"#);
    }

    #[test]
    fn refuses_what_would_split_a_response() {
        assert_eq!(replayable(r#"{"a":"1\r\nb: 2"}"#, true), None);
        assert_eq!(replayable(r#"{"a b":"1"}"#, true), None);
    }

    #[test]
    fn reads_accept_encoding() {
        for value in ["gzip", "br, GZip;q=0.5", "*"] {
            assert!(accepts(value, "gzip"), "{value}");
        }
        for value in ["", "identity", "gzip;q=0, *", "br", "*; q=0"] {
            assert!(!accepts(value, "gzip"), "{value}");
        }
    }
}
