use super::*;
use crate::record::Codec;

const AGAIN: Policy = Policy { at_most_once: false, retry_within_ms: 1000 };
const ONCE: Policy = Policy { at_most_once: true, ..AGAIN };

fn journal(fingerprint: &str) -> Journal {
    Journal::open("ab".to_owned(), &Record::marker(Kind::Pending, fingerprint), 10).unwrap()
}

/// The journal as the next attempt finds it.
fn stored(journal: &Journal) -> Journal {
    let text = Codec::default().encode("", &journal.reservation(0)).unwrap();
    Codec::default().decode("", &text, |it| Journal::open("ab".to_owned(), it, 10)).unwrap()
}

fn key_of(fingerprint: &str, name: &str) -> String {
    journal(fingerprint).key_of(name)
}

#[test]
fn an_unfinished_step_runs_again_only_where_that_is_safe() {
    let mut first = journal("a");
    first.begin("pay", AGAIN, 5000).unwrap();
    let again = Start::Run { key: key_of("a", "pay"), recovered: true };
    let unknown = || Err(Error::StepUnknown("pay".to_owned()));
    assert_eq!(stored(&first).begin("pay", AGAIN, 5999), Ok(again));
    assert_eq!(stored(&first).begin("pay", AGAIN, 6000), unknown());
    assert_eq!(stored(&first).begin("pay", ONCE, 5000), unknown());
}

#[test]
fn a_finished_step_replays_once_in_each_attempt() {
    let mut first = journal("a");
    first.begin("pay", ONCE, 0).unwrap();
    first.finish("pay", Some("1".to_owned()));
    let mut second = stored(&first);
    assert_eq!(second.begin("pay", ONCE, 9000), Ok(Start::Replay));
    assert_eq!(second.result("pay"), Ok(Some("1")));
    for mut attempt in [first, second] {
        assert!(matches!(attempt.begin("pay", ONCE, 0), Err(Error::InvalidOption(_))));
    }
}

#[test]
fn results_share_one_limit() {
    let mut journal = journal("a");
    for (name, result) in [("a", "123456"), ("b", "12345"), ("c", "1234")] {
        journal.begin(name, AGAIN, 0).unwrap();
        journal.finish(name, Some(result.to_owned()));
    }
    assert_eq!(["a", "b", "c"].map(|name| journal.result(name).is_ok()), [true, false, true]);
}

#[test]
fn a_key_follows_the_second_digest_and_the_name_alone() {
    let key = key_of("a\nx\nada\nguard", "pay");
    assert_eq!(key, key_of("b\nx\nbob\nguard\nowner\nthird", "pay"));
    assert_ne!(key, key_of("a\ny\nada\nguard", "pay"));
    assert_ne!(key_of("a", "bc"), key_of("ab", "c"));
}
