//! The SQLite store. `table` holds the statements of both forms: they run on the bundled SQLite
//! (`file`, `worker`) or on the user's own handle.

mod file;
mod group;
mod row;
mod schema;
mod table;
mod worker;

use serde::{Deserialize, Serialize};

use crate::error::Result;
pub use table::{Table, TableOptions};
pub use worker::Worker;

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Param<'a> {
    Integer(u64),
    Text(&'a str),
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Cell {
    Integer(i64),
    Text(String),
    Other(serde::de::IgnoredAny),
}

/// Each statement is atomic by itself, so none needs a transaction around it.
pub trait Database {
    /// Gives the number of rows changed.
    fn run(&mut self, sql: &str, params: &[Param]) -> Result<usize>;
    fn all(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Vec<Cell>>>;
}
