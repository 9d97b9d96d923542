use super::*;
use crate::seal::Secret;

const FINGERPRINT: &str = "4f2d";

fn codec(secrets: &[u8], seal: bool, aad: bool, fingerprint_seal: bool) -> Codec {
    Codec {
        table: "keys".to_owned(),
        secrets: secrets.iter().map(|byte| Secret::derive(&[*byte; 32]).unwrap()).collect(),
        protection: Protection { seal, aad, fingerprint_seal, require_sealed: false },
    }
}

fn every_codec() -> Vec<Codec> {
    let switches = (0..8).map(|bits| codec(&[1], bits & 1 > 0, bits & 2 > 0, bits & 4 > 0));
    switches.chain([Codec::default()]).collect()
}

fn every_record() -> Vec<Record<'static>> {
    vec![
        Record::marker(Kind::Pending, FINGERPRINT),
        Record::marker(Kind::Unavailable, FINGERPRINT),
        Record::value("", r#"{"a":"\u0000\ud800"}"#, ""),
        Record::value("", r#"{"$oncekey":"oncekey1"}"#, ""),
        Record::value(FINGERPRINT, "null", r#"{"statusCode":201}"#),
        Record::response(FINGERPRINT, 201, r#"{"link":["a","b"]}"#, b"\x00\xff\n").unwrap(),
        Record::response("4f2d\n77aa\nc0ffee", 201, "{}", b"a").unwrap(),
        Record::response("\n\nc0ffee", 201, "{}", b"a").unwrap(),
        Record::marker(Kind::Pending, "4f2d\n77aa\nnone"),
        Record::marker(Kind::Pending, "\n\nnone"),
        Record::response("4f2d\n77aa\n\nguard", 201, "{}", b"a").unwrap(),
        Record::response("\n\nnone\nguard\n...c0.", 201, "{}", b"a").unwrap(),
        Record::value("\n\n\nexecute", "1", ""),
        Record::value("4f2d\n\n\nexecute\n\n88bb", "1", ""),
    ]
}

fn opens_as(codec: &Codec, stored: &str, expected: &Record) -> Result<bool> {
    codec.decode("row", stored, |record| Ok(record == expected))
}

#[test]
fn every_record_comes_back_through_every_form() {
    for codec in every_codec() {
        for record in every_record() {
            let stored = codec.encode("row", &record).unwrap();
            assert_eq!(opens_as(&codec, &stored, &record), Ok(true), "{stored}");
            assert_eq!(codec.reseal("row", &stored), Ok(None));
            if record.kind != Kind::Pending {
                let via_entry = foreign::from_entry(&foreign::to_entry(&stored).unwrap());
                assert_eq!(opens_as(&codec, &via_entry.unwrap(), &record), Ok(true));
                let via_pair = foreign::from_key_value(&foreign::to_key_value(&stored).unwrap());
                assert_eq!(opens_as(&codec, &via_pair.unwrap(), &record), Ok(true));
            }
        }
    }
}

#[test]
fn the_later_digests_and_the_caller_show_only_where_the_first_digest_does() {
    let parts = "first-digest\nsecond-digest\ncaller-hash\nguard\nowner-hash\nthird-digest";
    let record = Record::marker(Kind::Pending, parts);
    for codec in every_codec() {
        let stored = codec.encode("row", &record).unwrap();
        let is_unprotected = stored.contains("first-digest") && !codec.protection.seal;
        for part in ["second-digest", "caller-hash", "owner-hash", "third-digest"] {
            assert_eq!(stored.contains(part), is_unprotected, "{stored}");
        }
    }
}

#[test]
fn resealing_lets_the_old_secret_go() {
    let (rotating, rotated) = (codec(&[2, 1], true, true, true), codec(&[2], true, true, true));
    for old in every_codec() {
        for record in every_record() {
            let stored = old.encode("row", &record).unwrap();
            let resealed = rotating.reseal("row", &stored).unwrap().unwrap();
            assert_eq!(opens_as(&rotated, &resealed, &record), Ok(true));
        }
    }
}

#[test]
fn damaged_bytes_never_panic_and_never_change_a_sealed_answer() {
    let mut random = fastrand::Rng::with_seed(3);
    for mut codec in every_codec() {
        codec.protection.require_sealed = codec.protection.seal && codec.protection.aad;
        for record in every_record() {
            let stored = codec.encode("row", &record).unwrap();
            for _ in 0..600 {
                let mut bytes = stored.clone().into_bytes();
                let at = random.usize(..bytes.len());
                match random.u8(..4) {
                    0 => bytes[at] = random.u8(..),
                    1 => bytes.truncate(at),
                    2 => bytes.insert(at, stored.as_bytes()[random.usize(..stored.len())]),
                    _ => drop(bytes.drain(at..random.usize(at..bytes.len()))),
                }
                let damaged = String::from_utf8_lossy(&bytes);
                match opens_as(&codec, &damaged, &record) {
                    Ok(same) => assert!(same || !codec.protection.require_sealed, "{damaged}"),
                    Err(error) => assert!(matches!(error, Error::Unreadable(_))),
                }
                assert!(foreign::to_entry(&damaged).is_ok());
            }
        }
    }
}
