//! The digest of a request: equal for a retry, different for anything else.
//!
//! Stored records hold these digests, so the bytes hashed here can never change.

mod json;
mod multipart;

use sha3::{Digest, Sha3_256};

use crate::error::Result;
pub use multipart::{Upload, UploadedFile};

/// The request line. Both parts are empty for a fingerprint given to `execute`.
pub struct Target {
    pub method: String,
    pub url: String,
}

/// Fingerprints a request, comparing its body in the way its content type calls for.
/// A body that is not what its type says is compared by its bytes.
pub fn of_body(target: &Target, content_type: &str, body: &[u8]) -> Result<String> {
    let media_type = content_type.split(';').next().unwrap_or_default();
    let media_type = media_type.trim().to_ascii_lowercase();
    if media_type == "application/json" || media_type.ends_with("+json") {
        if let Some(canonical) = json::canonical(body)? {
            return Ok(digest(target, "json", &canonical));
        }
    } else if media_type.starts_with("multipart/")
        && let Some(canonical) = multipart::canonical(content_type, body)
    {
        return Ok(digest(target, "multipart", &canonical));
    }
    Ok(digest(target, "bytes", body))
}

/// Fingerprints a multipart request that a parser has already taken apart.
pub fn of_upload(target: &Target, upload: Upload) -> Result<String> {
    Ok(digest(target, "upload", &upload.canonical()?))
}

fn digest(target: &Target, form: &str, body: &[u8]) -> String {
    let mut prefix = Vec::with_capacity(64 + target.url.len());
    for field in ["oncekey1", &target.method, &target.url, form] {
        push_field(&mut prefix, field.as_bytes());
    }
    const_hex::encode(Sha3_256::new_with_prefix(prefix).chain_update(body).finalize())
}

/// Appends `bytes` behind their length (LEB128), so that no field can run into the next.
fn push_field(output: &mut Vec<u8>, bytes: &[u8]) {
    let mut length = bytes.len();
    while length >= 0x80 {
        output.push(length.to_le_bytes()[0] | 0x80);
        length >>= 7;
    }
    output.push(length.to_le_bytes()[0]);
    output.extend_from_slice(bytes);
}
