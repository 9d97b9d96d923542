//! How one store names its rows and protects its records.

use super::{Codec, Record};
use crate::error::{Error, Result};
use crate::key::{self, Names, Naming};

pub struct Format {
    pub codec: Codec,
    pub naming: Naming,
    /// A store binds a seal to the row's key. On a subclass of a built-in adapter it knows only the
    /// storage key, and binds it to that. Each has the other's naming here, to read what it wrote.
    pub other_naming: Naming,
}

impl Format {
    /// Whether a record must keep its scope and name, since its row's key will not show them.
    pub fn hides_names(&self, row_key: &str) -> bool {
        key::is_hash(row_key) || self.other_naming == Naming::Hashed
    }

    /// Lends the record in `stored` to `read`. `names` is asked only if the row key does not open it.
    pub fn open<T>(
        &self,
        row_key: &str,
        names: impl FnOnce() -> Option<Names>,
        stored: &str,
        read: impl Fn(&Record) -> Result<T>,
    ) -> Result<T> {
        let first = self.codec.decode(row_key, stored, &read);
        if !matches!(first, Err(Error::Unreadable(_))) {
            return first;
        }
        let Some(names) = names().or_else(|| self.naming.names_in(row_key)) else {
            return first;
        };
        match self.codec.decode(&self.other_naming.row_key(names.storage_key()?), stored, read) {
            // The first error says what is wrong with the record. This one only says: not this key.
            Err(Error::Unreadable(_)) => first,
            second => second,
        }
    }
}
