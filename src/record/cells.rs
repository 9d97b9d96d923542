//! A stored record: four SQLite columns, or for other backends the same texts joined by newlines.

use crate::error::{Error, Result};

const VERSION: &str = "oncekey1";

#[derive(Debug, Clone, Copy)]
pub struct Cells<'a> {
    pub status: u16,
    pub fingerprint: &'a str,
    pub headers: &'a str,
    pub body: &'a str,
}

impl<'a> Cells<'a> {
    pub fn pack(self) -> String {
        let status = self.status.to_string();
        [VERSION, &status, self.fingerprint, self.headers, self.body].join("\n")
    }

    pub fn unpack(packed: &'a str) -> Result<Self> {
        let mut lines = packed.splitn(5, '\n');
        let mut line = || lines.next().ok_or(Error::Unreadable("it is cut short"));
        if line()? != VERSION {
            return Err(Error::Unreadable("it is in a format that this version does not know"));
        }
        Ok(Self {
            status: line()?.parse().map_err(|_| Error::Unreadable("its status is no number"))?,
            fingerprint: line()?,
            headers: line()?,
            body: line()?,
        })
    }
}
