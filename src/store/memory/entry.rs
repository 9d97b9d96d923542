//! A key and its record in a single allocation, which is most of the memory a record costs.
//!
//! Layout: flags, expiry, key, lease, start, then the other parts, and the body last. A part that
//! the flags do not announce is left out.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use crate::record::{Facts, Kind, Record};
use crate::store::Lease;

const KINDS: [Kind; 4] = [Kind::Pending, Kind::Value, Kind::Response, Kind::Unavailable];
const KIND_BITS: u8 = 0b11;
const LEASED: u8 = 1 << 2;
const RECOVERED: u8 = 1 << 3;
const PACKED: u8 = 1 << 4;
const FINGERPRINTED: u8 = 1 << 5;
const HEADED: u8 = 1 << 6;
const NOTED: u8 = 1 << 7;

/// Milliseconds in six bytes last 8,900 years.
const TIME: usize = 6;
const SHORT_LENGTH: usize = 2;
const LONG_LENGTH: usize = 4;
/// The allocator's header and the map's slot, on average.
const OVERHEAD: usize = 60;

pub enum Content<'a> {
    Record(Record<'a>),
    /// Packed cells, as a driver call gave them.
    Packed(&'a str),
}

/// Equal to any other entry with its key, so the map can swap one for the next.
pub struct Entry {
    bytes: Box<[u8]>,
    /// Of the key. With it here, a map that grows need not visit every allocation.
    hash: u64,
}

/// Seeded at random, since clients choose the keys.
static KEY_HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

impl Entry {
    pub fn new(key: &str, expires_at: u64, lease: Option<Lease>, content: &Content) -> Self {
        let packed;
        let (mut flags, record) = match content {
            Content::Record(record) => (record.kind as u8, record),
            Content::Packed(text) => {
                packed = Record { body: text.as_bytes(), ..Record::marker(Kind::Pending, "") };
                (PACKED, &packed)
            }
        };
        let mut size = 1 + TIME + SHORT_LENGTH + key.len() + TIME + record.body.len();
        if let Some(lease) = lease {
            flags |= LEASED | if lease.recovered { RECOVERED } else { 0 };
            size += TIME + SHORT_LENGTH + lease.token.len();
        }
        if !record.fingerprint.is_empty() {
            flags |= FINGERPRINTED;
            size += SHORT_LENGTH + record.fingerprint.len();
        }
        if !record.head.is_empty() {
            flags |= HEADED;
            size += 2 + LONG_LENGTH + record.head.len();
        }
        let Facts { started_at, route, metadata, .. } = record.facts;
        if !route.is_empty() || !metadata.is_empty() {
            flags |= NOTED;
            size += 2 * LONG_LENGTH + route.len() + metadata.len();
        }

        let mut writer = Writer(Vec::with_capacity(size));
        writer.0.push(flags);
        writer.number::<TIME>(expires_at);
        writer.text::<SHORT_LENGTH>(key);
        if let Some(lease) = lease {
            writer.number::<TIME>(lease.retain_ms);
            writer.text::<SHORT_LENGTH>(lease.token);
        }
        writer.number::<TIME>(started_at);
        if flags & NOTED != 0 {
            writer.text::<LONG_LENGTH>(route);
            writer.text::<LONG_LENGTH>(metadata);
        }
        if flags & FINGERPRINTED != 0 {
            writer.text::<SHORT_LENGTH>(record.fingerprint);
        }
        if flags & HEADED != 0 {
            writer.number::<2>(record.status.into());
            writer.text::<LONG_LENGTH>(&record.head);
        }
        writer.0.extend_from_slice(record.body);
        Self { bytes: writer.0.into_boxed_slice(), hash: KEY_HASHER.hash_one(key) }
    }

    /// An entry to look `key` up with.
    pub fn probe(key: &[u8]) -> Self {
        Self::new(as_text(key), 0, None, &Content::Packed(""))
    }

    pub fn cost(&self) -> usize {
        self.bytes.len() + OVERHEAD
    }

    pub fn expires_at(&self) -> u64 {
        Reader(&self.bytes[1..]).number::<TIME>()
    }

    pub fn key(&self) -> &[u8] {
        Reader(&self.bytes[1 + TIME..]).bytes::<SHORT_LENGTH>()
    }

    pub fn lease(&self) -> Option<Lease<'_>> {
        self.lease_and_rest().0
    }

    fn lease_and_rest(&self) -> (Option<Lease<'_>>, Reader<'_>) {
        let flags = self.bytes[0];
        let mut reader = Reader(&self.bytes[1 + TIME..]);
        reader.bytes::<SHORT_LENGTH>();
        let lease = (flags & LEASED != 0).then(|| Lease {
            retain_ms: reader.number::<TIME>(),
            token: reader.text::<SHORT_LENGTH>(),
            recovered: flags & RECOVERED != 0,
        });
        (lease, reader)
    }

    pub fn content(&self) -> Content<'_> {
        let flags = self.bytes[0];
        let (_, mut reader) = self.lease_and_rest();
        let started_at = reader.number::<TIME>();
        if flags & PACKED != 0 {
            return Content::Packed(as_text(reader.0));
        }
        let mut record = Record::marker(KINDS[usize::from(flags & KIND_BITS)], "");
        record.facts.started_at = started_at;
        if flags & NOTED != 0 {
            record.facts.route = reader.text::<LONG_LENGTH>();
            record.facts.metadata = reader.text::<LONG_LENGTH>();
        }
        if flags & FINGERPRINTED != 0 {
            record.fingerprint = reader.text::<SHORT_LENGTH>();
        }
        if flags & HEADED != 0 {
            record.status = reader.number::<2>().try_into().expect("two bytes fit");
            record.head = reader.text::<LONG_LENGTH>().into();
        }
        record.body = reader.0;
        Content::Record(record)
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn number<const BYTES: usize>(&mut self, number: u64) {
        assert!(number >> (8 * BYTES) == 0, "a field of an entry is too large");
        self.0.extend_from_slice(&number.to_le_bytes()[..BYTES]);
    }

    fn text<const BYTES: usize>(&mut self, text: &str) {
        self.number::<BYTES>(text.len() as u64);
        self.0.extend_from_slice(text.as_bytes());
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    fn number<const BYTES: usize>(&mut self) -> u64 {
        let mut bytes = [0; 8];
        bytes[..BYTES].copy_from_slice(self.take(BYTES));
        u64::from_le_bytes(bytes)
    }

    fn bytes<const BYTES: usize>(&mut self) -> &'a [u8] {
        let length = self.number::<BYTES>();
        self.take(length.try_into().expect("it was a usize"))
    }

    fn text<const BYTES: usize>(&mut self) -> &'a str {
        as_text(self.bytes::<BYTES>())
    }
}

fn as_text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("it was written from a str")
}

/// Passes on the hash that an entry holds.
#[derive(Default)]
pub struct StoredHash(u64);

impl Hasher for StoredHash {
    fn write(&mut self, _: &[u8]) {
        unreachable!("an entry writes only its hash");
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Entry {}
