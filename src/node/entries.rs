//! What operations need to know of rows and their records.

use napi::bindgen_prelude::{External, Object};
use napi_derive::napi;

use super::Text;
use super::arguments::{names, whole};
use crate::record::{Entry, Format};
use crate::{key, store};

/// JSON: a pair of the record's `Entry`, and whether it is of `scope`, which is null if unknown.
#[napi(catch_unwind)]
pub fn describe(
    format: &External<Format>,
    row_key: String,
    request: Option<Object>,
    stored: String,
    now: f64,
    scope: Option<String>,
) -> String {
    let entry = Entry::new(format, &row_key, names(request.as_ref()), &stored, whole(now));
    store::to_json(&(&entry, scope.map_or(Some(true), |scope| entry.is_of_scope(&scope))))
}

#[napi(catch_unwind)]
pub fn may_be_of_scope(row_key: Text, scope: Text) -> bool {
    key::may_be_of_scope(&row_key, &scope)
}

#[napi(catch_unwind)]
pub fn may_name_record(format: &External<Format>, row_key: Text) -> bool {
    format.naming.may_name_record(&row_key)
}

/// Nothing for a hash, or a row that something else wrote.
#[napi(catch_unwind)]
pub fn storage_key_of(format: &External<Format>, row_key: Text) -> Option<String> {
    format.naming.names_in(&row_key)?.storage_key().ok()
}
