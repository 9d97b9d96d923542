//! Both SQLite forms: a file on the bundled library, and a table behind the user's handle.

use std::path::Path;

use napi::Env;
use napi::bindgen_prelude::{External, FnArgs, Function, PromiseRaw};
use napi_derive::napi;
use serde::de::DeserializeOwned;

use super::{Result, Text};
use crate::error::{self, Error};
use crate::store::sqlite::{Cell, Database, Param, Table, Worker};
use crate::store::{self, Reply};

#[napi(catch_unwind)]
pub fn open_sqlite(path: String, synchronous: String, table: String) -> Result<External<Worker>> {
    let table = Table::new(store::parse(&table)?)?;
    Ok(External::new(Worker::open(Path::new(&path), store::parse(&synchronous)?, table)?))
}

/// Resolves with a list of replies, or with one failure for the whole batch.
#[napi(catch_unwind)]
pub fn sqlite_apply<'env>(
    env: &'env Env,
    worker: &External<Worker>,
    ops: String,
) -> napi::Result<PromiseRaw<'env, Text>> {
    let submitted = worker.submit(ops);
    env.spawn_future(async {
        let dropped = |_| Error::store("SQLITE_ERROR", "the database's thread dropped the call");
        let replies = async { submitted?.await.map_err(dropped) }.await;
        Ok(Text(replies.unwrap_or_else(|error| store::to_json(&Reply::from(error)))))
    })
}

#[napi(catch_unwind)]
pub fn close_sqlite<'env>(
    env: &'env Env,
    worker: &External<Worker>,
) -> napi::Result<PromiseRaw<'env, ()>> {
    let closed = worker.close();
    env.spawn_future(async {
        closed.await;
        Ok(())
    })
}

/// Runs `(method, sql, params)` on the user's handle. Params and result are JSON. It gives null
/// for a failure, and keeps the error to throw it itself.
type Statement<'env> = Function<'env, FnArgs<(&'static str, String, String)>, Option<String>>;

struct UsersHandle<'env>(Statement<'env>);

impl UsersHandle<'_> {
    fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        sql: &str,
        params: &[Param],
    ) -> error::Result<T> {
        let result = self.0.call((method, sql.to_owned(), store::to_json(&params)).into());
        let result = result.ok().flatten().and_then(|json| serde_json::from_str(&json).ok());
        result
            .ok_or_else(|| Error::store("SQLITE_ERROR", "the db handle gave an unexpected result"))
    }
}

impl Database for UsersHandle<'_> {
    fn run(&mut self, sql: &str, params: &[Param]) -> error::Result<usize> {
        self.call("run", sql, params)
    }

    fn all(&mut self, sql: &str, params: &[Param]) -> error::Result<Vec<Vec<Cell>>> {
        self.call("all", sql, params)
    }
}

#[napi(catch_unwind)]
pub fn create_table(options: String) -> Result<External<Table>> {
    Ok(External::new(Table::new(store::parse(&options)?)?))
}

#[napi(catch_unwind)]
pub fn table_prepare(
    table: &External<Table>,
    #[napi(ts_arg_type = "(method: string, sql: string, params: string) => string | null")]
    statement: Statement,
) -> Result<()> {
    Ok(table.prepare(&mut UsersHandle(statement))?)
}

#[napi(catch_unwind)]
pub fn table_apply(
    table: &External<Table>,
    #[napi(ts_arg_type = "(method: string, sql: string, params: string) => string | null")]
    statement: Statement,
    op: String,
) -> Result<String> {
    Ok(store::to_json(&table.apply(&mut UsersHandle(statement), &store::parse(&op)?)?))
}
