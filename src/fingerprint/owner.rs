//! Whose record it is: what is kept of the caller of an unscoped request, and how two compare.

// Most processors do SHA-256 in hardware, and an unscoped request needs up to five hashes.
use sha2::{Digest, Sha256};

use super::{cookies, is_same, push_field};

const HASH_BYTES: usize = 12;

/// What a request shows of its caller. Each member is empty if it shows none.
#[derive(Clone, Copy, Default)]
pub struct Evidence<'a> {
    /// What authentication left on the request.
    pub id: &'a str,
    pub tenant: &'a str,
    pub tenant_headers: &'a str,
    /// `Authorization` and its like.
    pub credentials: &'a str,
    /// The `Cookie` header.
    pub cookies: &'a str,
    /// Host names, perhaps with ports, joined by commas.
    pub hosts: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    Same,
    /// It may be the same person, with a new token or at another address.
    Unsure,
    Other,
}

impl Evidence<'_> {
    /// Five hashes joined by dots. `key` salts them, so that two rows of one caller look unrelated.
    pub fn to_owner(self, key: &str) -> String {
        let credentials = [self.credentials, &cookies::of_sessions(self.cookies)];
        // The host tells only ids apart.
        let hosts = if self.id.is_empty() { String::new() } else { host_names(self.hosts) };
        let parts: [(&str, &[&str]); 5] = [
            ("id", &[self.id]),
            ("tenant", &[self.tenant]),
            ("tenant headers", &[self.tenant_headers]),
            ("credentials", &credentials),
            ("host", &[&hosts]),
        ];
        let (mut owner, mut input) = (String::with_capacity(128), Vec::with_capacity(512));
        for (label, texts) in parts {
            if texts.iter().any(|text| !text.is_empty()) {
                input.clear();
                for field in ["oncekey1 owner", key, label].iter().chain(texts) {
                    push_field(&mut input, field.as_bytes());
                }
                let mut hex = const_hex::Buffer::<HASH_BYTES>::new();
                owner.push_str(hex.format_slice(&Sha256::digest(&input)[..HASH_BYTES]));
            }
            owner.push('.');
        }
        owner.pop();
        owner
    }
}

fn host_names(hosts: &str) -> String {
    let mut names = String::with_capacity(hosts.len() + 1);
    for host in hosts.split(',').map(str::trim) {
        let name = match host.rsplit_once(':') {
            Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
            _ => host,
        };
        names.push_str(name.trim_end_matches('.'));
        names.push(',');
    }
    names.make_ascii_lowercase();
    names
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pair {
    Absent,
    Equal,
    OneSided,
    Different,
}

/// Compares two results of `Evidence::to_owner` for one key.
pub fn likeness(one: &str, other: &str) -> Likeness {
    use Pair::{Absent, Different, Equal, OneSided};

    let (mut ones, mut others) = (one.split('.'), other.split('.'));
    let [id, tenant, tenant_headers, credentials, host] = std::array::from_fn(|_| {
        match (ones.next().unwrap_or_default(), others.next().unwrap_or_default()) {
            ("", "") => Absent,
            ("", _) | (_, "") => OneSided,
            (one, other) if is_same(one, other) => Equal,
            _ => Different,
        }
    });
    let agrees = |pair| matches!(pair, Absent | Equal);
    // Anyone can send a tenant header, so an equal one proves nothing by itself.
    let is_proven = credentials == Equal && agrees(tenant_headers);
    let same_if = |is_sure| if is_sure { Likeness::Same } else { Likeness::Unsure };
    match (id, tenant) {
        (Different, _) | (_, Different) => Likeness::Other,
        (Absent, _) => same_if(agrees(credentials) && agrees(tenant_headers) && agrees(tenant)),
        // Authentication ran before the guard for only one of the two, as across a deploy.
        (OneSided, _) if is_proven => Likeness::Same,
        // The first request may be what gave this caller a tenant.
        (Equal, OneSided) if is_proven => Likeness::Unsure,
        (Equal, Absent | Equal) if agrees(tenant_headers) => same_if(is_proven || agrees(host)),
        _ => Likeness::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::Likeness::{Other, Same, Unsure};
    use super::*;

    /// The id, tenant, tenant headers, credentials and host, joined by slashes.
    fn owner(text: &str) -> String {
        let parts: Vec<_> = text.split('/').collect();
        let [id, tenant, tenant_headers, credentials, hosts] = parts[..] else { panic!("{text}") };
        Evidence { id, tenant, tenant_headers, credentials, cookies: "", hosts }.to_owner("key")
    }

    #[test]
    fn callers_compare_alike_in_both_directions() {
        for (one, other, expected) in [
            ("ada///old/a", "ada///new/A.:8080", Same),
            ("ada////[::1]", "ada////[::1]:80", Same),
            ("ada///t/a", "bob///t/a", Other),
            ("ada/x//t/a", "ada/y//t/a", Other),
            ("ada//x/t/a", "ada//y/t/a", Other),
            ("ada//x/t/a", "ada///t/a", Other),
            ("ada/x//t/a", "ada///t/a", Unsure),
            ("ada/x//old/a", "ada///new/a", Other),
            ("ada///t/a", "ada///t/b", Same),
            ("ada///old/a", "ada///new/b", Unsure),
            ("ada////a", "ada////b", Unsure),
            ("ada/x//t/a", "///t/b", Same),
            ("ada///old/a", "///new/a", Other),
            ("ada//x//a", "//x//a", Other),
            ("////a", "////b", Same),
            ("///old/a", "///new/a", Unsure),
            ("///t/a", "////a", Unsure),
            ("//x/t/a", "//y/t/a", Unsure),
            ("/x//t/a", "/y//t/a", Other),
        ] {
            let (a, b) = (owner(one), owner(other));
            assert_eq!([likeness(&a, &b), likeness(&b, &a)], [expected; 2], "{one} {other}");
        }
    }

    #[test]
    fn what_is_absent_is_not_hashed_and_the_key_salts_the_rest() {
        assert_eq!(owner("////a"), "....");
        let ada = Evidence { id: "ada", ..Evidence::default() };
        assert_ne!(ada.to_owner("one"), ada.to_owner("two"));
    }
}
