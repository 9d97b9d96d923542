//! One row. A reservation has status 0, and its lease where an answer has its body.

use super::Cell;
use crate::error::{Error, Result};
use crate::record::Cells;
use crate::store::{Held, Lease};

const LEASE_VERSION: &str = "lease1";
pub const COLUMNS: &str = "k, fingerprint, status_code, headers, body, expires_at";

pub struct Row {
    pub key: String,
    pub fingerprint: String,
    pub status: u16,
    pub headers: String,
    pub body: String,
    pub expires_at: u64,
}

impl Row {
    pub fn read(cells: Vec<Cell>) -> Result<Self> {
        use Cell::{Integer, Text};
        const MISTYPED: Error = Error::Unreadable("one of its cells has the wrong type");
        let Ok(
            [
                Text(key),
                Text(fingerprint),
                Integer(status),
                Text(headers),
                Text(body),
                Integer(expiry),
            ],
        ) = <[Cell; 6]>::try_from(cells)
        else {
            return Err(MISTYPED);
        };
        let status = status.try_into().map_err(|_| MISTYPED)?;
        let expires_at = expiry.try_into().map_err(|_| MISTYPED)?;
        Ok(Self { key, fingerprint, status, headers, body, expires_at })
    }

    pub fn lease(&self) -> Result<Option<Lease<'_>>> {
        if self.status != 0 {
            return Ok(None);
        }
        let parts: Vec<_> = self.body.split(' ').collect();
        if let [LEASE_VERSION, token, origin @ ("new" | "recovered"), retain_ms] = parts[..]
            && let Ok(retain_ms) = retain_ms.parse()
        {
            return Ok(Some(Lease { token, retain_ms, recovered: origin == "recovered" }));
        }
        Err(Error::Unreadable("it has status 0 and no lease"))
    }

    pub fn packed(&self) -> String {
        let body = if self.status == 0 { "" } else { &self.body };
        Cells { status: self.status, fingerprint: &self.fingerprint, headers: &self.headers, body }
            .pack()
    }

    pub fn remaining_ms(&self, now: u64) -> u64 {
        self.expires_at.saturating_sub(now)
    }

    pub fn held(&self, now: u64) -> Result<Held> {
        Ok(Held::new(self.packed(), self.lease()?, self.remaining_ms(now)))
    }
}

/// How the lease of `token`, and no other, begins.
pub fn lease_prefix(token: &str) -> String {
    format!("{LEASE_VERSION} {token} ")
}

pub fn lease_cell(lease: Lease) -> String {
    let origin = if lease.recovered { "recovered" } else { "new" };
    format!("{}{origin} {}", lease_prefix(lease.token), lease.retain_ms)
}
