//! The steps of a stored reservation.

use serde::de::IgnoredAny;

use super::Parser;
use crate::error::{Error, Result};
use crate::record::{Codec, Kind, Record, StepState};
use crate::steps::{Journal, MAX_RESULT_BYTES, Policy, Start};

const AGAIN: Policy = Policy { at_most_once: false, retry_within_ms: u64::MAX };

pub const PARSER: Parser = Parser { name: "journal", samples, check };

fn journal_of(record: &Record) -> Result<Journal> {
    Journal::open(String::new(), record, MAX_RESULT_BYTES)
}

fn open(stored: &str) -> Result<Journal> {
    Codec::default().decode("", stored, journal_of)
}

fn encode(journal: &Journal) -> String {
    Codec::default().encode("", &journal.reservation(503)).unwrap()
}

fn samples() -> Vec<Vec<u8>> {
    let mut journal = journal_of(&Record::marker(Kind::Pending, "4f2d\n77aa\nnone")).unwrap();
    let mut samples = Vec::new();
    for (name, result) in [("order", Some(r#"{"a":["\ud800",1e3]}"#)), ("é\n\"", None)] {
        journal.begin(name, AGAIN, 1_700_000_000_000).unwrap();
        samples.push(encode(&journal).into_bytes());
        journal.finish(name, result.map(str::to_owned));
        samples.push(encode(&journal).into_bytes());
    }
    samples
}

/// What opens is stored again unchanged, runs no finished step, and gives results that parse.
fn check(text: &[u8], _edited: &[u8]) {
    let journal = match open(&String::from_utf8_lossy(text)) {
        Ok(journal) => journal,
        Err(error) => return assert!(matches!(error, Error::Unreadable(_)), "{error:?}"),
    };
    assert_eq!(open(&encode(&journal)).unwrap().steps(), journal.steps());
    for step in journal.steps() {
        let start = journal.clone().begin(&step.name, AGAIN, 0);
        assert!(step.state == StepState::Started || !matches!(start, Ok(Start::Run { .. })));
        if let Ok(Some(json)) = journal.result(&step.name) {
            assert!(serde_json::from_str::<IgnoredAny>(json).is_ok(), "{json}");
        }
    }
}
