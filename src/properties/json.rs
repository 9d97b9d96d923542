//! The canonical form of JSON, against `serde_json`'s own reading.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Parser, bytes_of, is_same_body};

const TYPE: &str = "application/json";

pub const PARSER: Parser = Parser { name: "json", samples, check };

fn samples() -> Vec<Vec<u8>> {
    bytes_of(&[
        r#"{"a":[1.5e-3,true,null,"x\"\\\u00e9\ud83d\ude00"],"b":{"":-0}}"#,
        r#" { "to" : "é" , "sum" : 4200 , "sum" : [ [ ] , { } , 10 , false ] } "#,
        r#"[100,0.010,-1E+2,1e99999999999999999999,"\ud800"]"#,
    ])
}

fn check(text: &[u8], edited: &[u8]) {
    if is_same_body(TYPE, [text, edited]) {
        match (value_of(text), value_of(edited)) {
            (Some(one), Some(other)) => assert!(is_alike(&one, &other), "{one} passed for {other}"),
            _ => assert!(text == edited || is_json(text) && is_json(edited)),
        }
    }
    // `Value` sorts members and rewrites escapes. It also rounds, which would be another request.
    if let Some(value) = value_of(text).filter(is_exact) {
        let respelt = serde_json::to_vec_pretty(&value).unwrap();
        assert!(is_same_body(TYPE, [text, &respelt]), "{value} differs from itself");
    }
}

fn is_json(text: &[u8]) -> bool {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

fn value_of(text: &[u8]) -> Option<Value> {
    // `Value` gives members of this name a meaning of its own.
    let is_reserved = String::from_utf8_lossy(text).contains("$serde_json");
    serde_json::from_slice(text).ok().filter(|_| !is_reserved)
}

fn is_exact(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(is_exact),
        Value::Object(members) => members.values().all(is_exact),
        _ => !value.is_f64(),
    }
}

fn is_alike(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_alike(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.keys().eq(other.keys()) && one.iter().all(|(name, it)| is_alike(it, &other[name]))
        }
        _ => match (one.as_f64(), other.as_f64()) {
            // Two spellings of one number may be rounded differently.
            (Some(one), Some(other)) => (one - other).abs() <= one.abs() * 1e-14 + 1e-300,
            _ => one == other,
        },
    }
}
