//! What a valid key is, and the name each backend files it under.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha3::{Digest, Sha3_256, Sha3_512};

use crate::error::{Error, Result};

/// The longest key or scope, in UTF-16 units.
pub const MAX_UNITS: usize = 255;
const SEPARATOR: &str = "::";
const HASH_NAMESPACE: &str = "idempotency-key:";
/// Postgres refuses an index entry over 2,704 bytes.
const MAX_INDEXED_BYTES: usize = 2600;
/// DynamoDB refuses a longer partition key.
const MAX_PARTITION_BYTES: usize = 2048;

/// What `encodeURIComponent` escapes. With `:` among them, a storage key splits one way only.
const ESCAPED_IN_SCOPE: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// What a storage key is made of.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Names {
    pub scope: String,
    pub key: String,
    /// That of a wrapped function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Names {
    pub fn storage_key(&self) -> Result<String> {
        let units = |text: &str| text.encode_utf16().collect::<Vec<_>>();
        storage_key(&units(&self.scope), self.name.as_deref(), &units(&self.key))
    }
}

/// Joins a scope and a key, as `tenant-idempotency` does. The `name` of a wrapped function follows
/// the scope after a `/`, which no scope can spell.
pub fn storage_key(scope: &[u16], name: Option<&str>, key: &[u16]) -> Result<String> {
    let mut joined = String::with_capacity(scope.len() + SEPARATOR.len() + key.len());
    if !scope.is_empty() {
        joined.extend(utf8_percent_encode(&checked_scope(scope)?, ESCAPED_IN_SCOPE));
    }
    if let Some(name) = name {
        joined.push('/');
        joined.push_str(&escaped(name));
    }
    joined.push_str(SEPARATOR);
    if key.is_empty() || key.len() > MAX_UNITS {
        return Err(Error::InvalidKey("must be 1 to 255 characters long"));
    }
    push_text(&mut joined, key).map_err(Error::InvalidKey)?;
    Ok(joined)
}

/// As `encodeURIComponent` gives it.
pub fn escaped(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED_IN_SCOPE).collect()
}

pub fn unescaped(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub fn checked_scope(scope: &[u16]) -> Result<String> {
    if scope.len() > MAX_UNITS {
        return Err(Error::InvalidScope("must be at most 255 characters long"));
    }
    let mut text = String::with_capacity(scope.len());
    push_text(&mut text, scope).map_err(Error::InvalidScope)?;
    Ok(text)
}

/// Checks a storage key that a caller gave straight to an adapter.
pub fn checked_storage_key(units: &[u16]) -> Result<String> {
    if units.is_empty() || units.len() > 4096 {
        return Err(Error::InvalidKey("must be 1 to 4096 characters long"));
    }
    let mut text = String::with_capacity(units.len());
    push_text(&mut text, units).map_err(Error::InvalidKey)?;
    Ok(text)
}

fn push_text(text: &mut String, units: &[u16]) -> std::result::Result<(), &'static str> {
    // Nearly every key is short ASCII, which these loops take many units at a time.
    let mut bytes = [0; MAX_UNITS];
    let is_ascii = units.iter().fold(true, |all, unit| all & (1..0x80).contains(unit));
    if let (true, Some(bytes)) = (is_ascii, bytes.get_mut(..units.len())) {
        for (byte, unit) in bytes.iter_mut().zip(units) {
            *byte = unit.to_le_bytes()[0];
        }
        text.push_str(str::from_utf8(bytes).expect("ASCII is UTF-8"));
        return Ok(());
    }
    for decoded in char::decode_utf16(units.iter().copied()) {
        match decoded {
            Ok('\0') => return Err("must not contain NUL"),
            Ok(character) => text.push(character),
            Err(_) => return Err("must not contain a lone surrogate"),
        }
    }
    Ok(())
}

/// Reads the key from a header value. Node joins repeated headers with `", "`.
pub fn from_header(value: &str) -> Result<String> {
    let value = value.trim_matches([' ', '\t']);
    if !value.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(Error::InvalidKey("must be printable ASCII"));
    }
    let key = match unquote(value) {
        Some(key) => key,
        None => the_only_value(value)?,
    };
    if key.is_empty() || key.len() > MAX_UNITS {
        return Err(Error::InvalidKey("must be 1 to 255 characters long"));
    }
    Ok(key)
}

fn the_only_value(list: &str) -> Result<String> {
    let mut keys = list.split(", ").map(|value| {
        if value.starts_with('"') {
            unquote(value).ok_or(Error::InvalidKey("has a malformed quoted form"))
        } else {
            Ok(value.to_owned())
        }
    });
    let first = keys.next().transpose()?.unwrap_or_default();
    for other in keys {
        if other? != first {
            return Err(Error::InvalidKey("was given two different values"));
        }
    }
    Ok(first)
}

fn unquote(value: &str) -> Option<String> {
    if !value.starts_with('"') {
        return None;
    }
    let item: sfv::Item = sfv::Parser::new(value).parse().ok()?;
    Some(item.bare_item.as_string()?.as_str().to_owned())
}

/// How a backend turns a storage key into a row key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Naming {
    /// The storage key itself.
    Joined,
    /// The storage key, hashed only if it is too long for an index.
    Indexed,
    /// Likewise, for a partition key.
    Partition,
    /// An unscoped key stands as the client sent it.
    Bare,
    Hashed,
}

impl Naming {
    pub fn row_key(self, storage_key: String) -> String {
        match self {
            Self::Hashed => hash(&storage_key),
            Self::Indexed if storage_key.len() > MAX_INDEXED_BYTES => hash(&storage_key),
            Self::Partition if storage_key.len() > MAX_PARTITION_BYTES => hash(&storage_key),
            // A key that looks like a hash keeps its prefix, so a table's rows show its setting.
            Self::Bare if !is_hash(bare(&storage_key)) => bare(&storage_key).to_owned(),
            Self::Joined | Self::Indexed | Self::Partition | Self::Bare => storage_key,
        }
    }

    /// The names that a row's key spells. `None` for a hash, or a row that something else wrote.
    pub fn names_in(self, row_key: &str) -> Option<Names> {
        let (prefix, key) = row_key.split_once(SEPARATOR).unwrap_or(("", row_key));
        let (scope, name) = prefix.split_once('/').map_or((prefix, None), |(a, b)| (a, Some(b)));
        let names = Names { scope: unescaped(scope), key: key.into(), name: name.map(unescaped) };
        (self.row_key(names.storage_key().ok()?) == row_key).then_some(names)
    }

    /// The hash of the storage key that a row stands for, however the row is named.
    pub fn key_hash(self, row_key: &str) -> String {
        let storage_key = self.names_in(row_key).and_then(|names| names.storage_key().ok());
        storage_key.map_or_else(|| row_key.to_owned(), |key| hash(&key))
    }

    /// Whether a record could be filed under this key. Redis has other keys beside ours.
    pub fn may_name_record(self, row_key: &str) -> bool {
        self == Self::Bare || row_key.contains(SEPARATOR) || is_hash(row_key)
    }
}

/// True for every row of `scope`, and for every hash, since only its record can tell.
pub fn may_be_of_scope(row_key: &str, scope: &str) -> bool {
    let (prefix, _) = row_key.split_once(SEPARATOR).unwrap_or_default();
    is_hash(row_key) || prefix.split('/').next() == Some(&escaped(scope))
}

/// Drops the empty scope, unless the rest could be taken for a scoped key.
fn bare(storage_key: &str) -> &str {
    storage_key
        .strip_prefix(SEPARATOR)
        .filter(|key| !key.contains(SEPARATOR))
        .unwrap_or(storage_key)
}

pub fn hash(storage_key: &str) -> String {
    let digest = Sha3_512::new_with_prefix(HASH_NAMESPACE).chain_update(bare(storage_key));
    const_hex::encode(digest.finalize())
}

/// What a record under a hashed key keeps of its scope.
pub fn scope_hash(scope: &str) -> String {
    let digest = Sha3_256::new_with_prefix("oncekey1 scope ").chain_update(scope).finalize();
    const_hex::encode(&digest[..16])
}

pub fn is_hash(row_key: &str) -> bool {
    row_key.len() == 128 && row_key.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn join(scope: &str, key: &str) -> Result<String> {
        let units = |text: &str| text.encode_utf16().collect::<Vec<_>>();
        storage_key(&units(scope), None, &units(key))
    }

    #[test]
    fn escapes_the_scope_and_not_the_key() {
        assert_eq!(join("a:b é(1)", "c:é").unwrap(), "a%3Ab%20%C3%A9(1)::c:é");
    }

    #[test]
    fn no_two_pairs_share_a_row_key() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |shortest| -> String {
            let length = random.usize(shortest..5);
            (0..length).map(|_| [':', '%', '3', 'A'][random.usize(..4)]).collect()
        };
        for naming in [Naming::Joined, Naming::Bare, Naming::Hashed] {
            let mut seen = HashMap::new();
            for _ in 0..20_000 {
                let pair = (word(0), word(1));
                let row_key = naming.row_key(join(&pair.0, &pair.1).unwrap());
                assert_eq!(seen.entry(row_key).or_insert_with(|| pair.clone()), &pair);
            }
        }
    }

    #[test]
    fn a_row_key_gives_its_names_back_unless_it_is_a_hash() {
        for (scope, name, key) in [("", None, "a::b"), ("", None, "a"), ("é/:", Some("a/b"), "/")]
        {
            let names = Names { scope: scope.into(), key: key.into(), name: name.map(Into::into) };
            for naming in [Naming::Joined, Naming::Bare, Naming::Hashed] {
                let row_key = naming.row_key(names.storage_key().unwrap());
                let expected = (naming != Naming::Hashed).then(|| names.clone());
                assert_eq!(naming.names_in(&row_key), expected);
                assert!(may_be_of_scope(&row_key, scope));
                assert_eq!(may_be_of_scope(&row_key, "other"), naming == Naming::Hashed);
            }
        }
        assert_eq!(Naming::Joined.names_in("a b::c"), None);
    }

    #[test]
    fn reads_every_spelling_of_a_header() {
        for value in ["abc", "\"abc\"", " abc ", "abc, abc", "\"abc\", abc"] {
            assert_eq!(from_header(value).unwrap(), "abc", "{value}");
        }
        assert_eq!(from_header(r#""a, \"b\"""#).unwrap(), "a, \"b\"");
        for value in ["", "\"\"", "a, b", "\"abc", "é", "a\tb"] {
            assert!(from_header(value).is_err(), "{value}");
        }
    }
}
