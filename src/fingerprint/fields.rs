//! A query or a URL-encoded form as its fields, whatever their order and escaping.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use percent_encoding::percent_decode;
use serde_json::Value;

use super::push_field;

/// Text with more fields is compared by its bytes, which bounds the memory that sorting takes.
const MAX_FIELDS: usize = 100_000;
/// How many levels of `a[b][c]` are searched for a name that another field extends.
const MAX_NESTING: usize = 32;

/// A name or a value.
enum Part<'a> {
    Text(String),
    /// Parsers disagree about a broken escape, or bytes that are not UTF-8, so these stay as sent.
    Undecodable(&'a [u8]),
}

impl<'a> Part<'a> {
    fn decode(sent: &'a [u8]) -> Self {
        let is_escape = |rest: &[u8]| rest.get(..2).is_some_and(const_hex::check_raw);
        let spaced: Vec<_> = sent.iter().map(|&it| if it == b'+' { b' ' } else { it }).collect();
        match percent_decode(&spaced).decode_utf8().map(Cow::into_owned) {
            Ok(text) if sent.split(|it| *it == b'%').skip(1).all(is_escape) => Self::Text(text),
            _ => Self::Undecodable(sent),
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Undecodable(bytes) => bytes,
        }
    }
}

pub struct Fields<'a>(Vec<[Part<'a>; 2]>);

impl<'a> Fields<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let pairs = || text.split(|byte| *byte == b'&').filter(|pair| !pair.is_empty());
        let decode = |pair: &'a [u8]| {
            let mut parts = pair.splitn(2, |byte| *byte == b'=');
            [(); 2].map(|()| Part::decode(parts.next().unwrap_or_default()))
        };
        pairs().nth(MAX_FIELDS).is_none().then(|| Self(pairs().map(decode).collect()))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let names: Vec<_> = self.0.iter().map(|[name, _]| name.bytes()).collect();
        let mut bytes = Vec::new();
        for part in canonical_order(&names).into_iter().flat_map(|at| &self.0[at]) {
            bytes.push(u8::from(matches!(part, Part::Undecodable(_))));
            push_field(&mut bytes, part.bytes());
        }
        bytes
    }

    /// The object that every form parser makes of these fields, or `None` if they would disagree.
    pub fn to_json(&self) -> Option<Vec<u8>> {
        let mut lists: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for field in &self.0 {
            match field {
                [Part::Text(name), Part::Text(value)] if !name.contains('[') => {
                    lists.entry(name).or_default().push(value);
                }
                _ => return None,
            }
        }
        let members = lists.into_iter().map(|(name, values)| match values[..] {
            [only] => (name, Value::from(only)),
            _ => (name, Value::from(values)),
        });
        serde_json::to_vec(&members.collect::<BTreeMap<_, _>>()).ok()
    }
}

/// The positions of `names`, sorted by name. Fields that a parser would put in one list keep their
/// order: those of one name, and also `a`, `a[]`, `a[0]` and `a[][b]` once `a` or `a[]` is there.
pub fn canonical_order(names: &[&[u8]]) -> Vec<usize> {
    let lists: HashSet<_> = names.iter().map(|name| before_empty_brackets(name)).collect();
    let group_of = |name| {
        let name = before_empty_brackets(name);
        let brackets = (0..name.len()).filter(|at| name[*at] == b'[').take(MAX_NESTING);
        brackets.map(|at| &name[..at]).find(|parent| lists.contains(parent)).unwrap_or(name)
    };
    let mut order: Vec<_> = (0..names.len()).collect();
    order.sort_by_cached_key(|at| group_of(names[*at]));
    order
}

fn before_empty_brackets(name: &[u8]) -> &[u8] {
    &name[..name.windows(2).position(|pair| pair == b"[]").unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_group_has_a_form_of_its_own() {
        let groups: &[&[&str]] = &[
            &["", "&"],
            &["a=1&b=2", "b=2&a=1", "%61=%31&&b=2&"],
            &["a=1%26b=2"],
            &["a=x+y", "a=x%20y"],
            &["a=x%2By", "a=x%2by"],
            &["a", "a="],
            &["a=1&a=2&b=3", "a=1&b=3&a=2"],
            &["a=2&a=1&b=3"],
            &["a[x]=1&a[y]=2", "a%5By%5D=2&a[x]=1"],
            &["a[]=1&a=2"],
            &["a=2&a[]=1"],
            &["a[0]=1&a[]=2"],
            &["a[]=2&a[0]=1"],
            &["a[][x]=1&a[][y]=2"],
            &["a[][y]=2&a[][x]=1"],
            &["a=%FF&b=1", "b=1&a=%FF"],
            &["a=%FE&b=1"],
            &["a=%25FF&b=1"],
            &["a=%EF%BF%BD&b=1"],
            &["a=%zz%20"],
            &["a=%25zz%20"],
        ];
        let forms = |text: &str| {
            let fields = Fields::parse(text.as_bytes()).unwrap();
            (fields.to_bytes(), fields.to_json())
        };
        for (index, group) in groups.iter().enumerate() {
            for (other_index, other) in groups.iter().enumerate() {
                for text in *group {
                    let ((bytes, json), expected) = (forms(text), forms(other[0]));
                    assert_eq!(bytes == expected.0, index == other_index, "{text}");
                    assert!(json.is_none() || (json == expected.1) == (index == other_index));
                }
            }
        }
    }
}
