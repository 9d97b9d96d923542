//! Stored records, in every shape that a store gives them back in.

use std::sync::LazyLock;

use serde::de::IgnoredAny;

use super::Parser;
use crate::error::Error;
use crate::record::{Codec, Facts, Kind, Protection, Record, foreign};
use crate::replay::{self, Request, Verdict};
use crate::seal::Secret;

const ROW: &str = "row";

pub const PARSER: Parser = Parser { name: "record", samples, check };

fn codec(seal: bool) -> Codec {
    Codec {
        table: "keys".to_owned(),
        secrets: vec![Secret::derive(&[1; 32]).unwrap()],
        protection: Protection { seal, aad: true, fingerprint_seal: true, require_sealed: seal },
    }
}

static KEYED: LazyLock<Codec> = LazyLock::new(|| codec(false));
static SEALED: LazyLock<Codec> = LazyLock::new(|| codec(true));

fn records() -> [Record<'static>; 4] {
    let (route, metadata) = ("POST /pay", r#"{"order":7}"#);
    let facts = Facts { started_at: 1_700_000_000_000, route, metadata, ..Facts::default() };
    [
        Record::marker(Kind::Pending, "4f2d\n77aa\nnone").with_facts(facts),
        Record::marker(Kind::Unavailable, "4f2d"),
        Record::value("", r#"{"a":"\ud800"}"#, r#"{"statusCode":201}"#),
        Record::response(
            "4f2d\n77aa\nc0\nguard\na1...b2.c3\nd4",
            201,
            r#"{"link":["a"]}"#,
            b"\xff\n",
        )
        .unwrap(),
    ]
}

fn samples() -> Vec<Vec<u8>> {
    let mut samples = vec![r#"{"state":"completed","value":[1],"metadata":{"a":2}}"#.to_owned()];
    for record in records() {
        let plain = Codec::default().encode(ROW, &record).unwrap();
        samples
            .extend([foreign::to_entry(&plain), foreign::to_key_value(&plain)].map(Result::unwrap));
        samples.extend([&KEYED, &SEALED].map(|codec| codec.encode(ROW, &record).unwrap()));
        samples.push(plain);
    }
    samples.into_iter().map(String::into_bytes).collect()
}

fn check(text: &[u8], _edited: &[u8]) {
    let text = String::from_utf8_lossy(text);
    let readings =
        [Ok(text.to_string()), foreign::from_entry(&text), foreign::from_key_value(&text)];
    for reading in readings {
        let opened = reading.and_then(|stored| {
            // With no secret, all that can be made up is a reservation that says nothing.
            let blank = Record::marker(Kind::Pending, "");
            let is_genuine = |record: &Record| Ok(*record == blank || records().contains(record));
            assert_ne!(SEALED.decode(ROW, &stored, is_genuine), Ok(false), "a forgery opened");
            KEYED.decode(ROW, &stored, |record| {
                check_opened(record);
                Ok(())
            })
        });
        assert!(matches!(opened, Ok(()) | Err(Error::Unreadable(_))), "{opened:?}");
    }
}

/// It can be resealed, and JavaScript can parse what a replay of it gives.
fn check_opened(record: &Record) {
    for codec in [&Codec::default(), &SEALED] {
        let stored = codec.encode(ROW, record).unwrap();
        let content = |it: &Record| (it.kind, it.status, it.body.to_vec());
        assert_eq!(codec.decode(ROW, &stored, |it| Ok(content(it))), Ok(content(record)));
    }
    let parse = |json: &str| assert!(serde_json::from_str::<IgnoredAny>(json).is_ok(), "{json}");
    for wants_response in [false, true] {
        let request = Request { fingerprint: "", wants_response, takes_over: true, now: 0 };
        match replay::judge(record, false, request) {
            Ok(Verdict::Value { json, metadata }) => {
                parse(&json);
                parse(if metadata.is_empty() { "null" } else { &metadata });
            }
            Ok(Verdict::Response { status, headers, .. }) => {
                assert!((100..1000).contains(&status));
                parse(&headers);
            }
            _ => {}
        }
    }
}
