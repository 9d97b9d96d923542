//! Creating the table, and checking that an existing one can be used as it is asked to be.

use super::row::COLUMNS;
use super::{Cell, Database, Param, TableOptions};
use crate::error::{Error, Result};
use crate::key;

/// Gives false if the table does not exist and may not be created.
pub fn prepare(database: &mut impl Database, options: &TableOptions) -> Result<bool> {
    let TableOptions { name, init, hash_keys } = options;
    let mut columns = texts(database, "SELECT name FROM pragma_table_info(?)", name)?;
    if columns.is_empty() {
        if !init {
            return Ok(false);
        }
        let create = format!(
            "CREATE TABLE IF NOT EXISTS \"{name}\" (k TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, \
             status_code INTEGER NOT NULL, headers TEXT NOT NULL, body TEXT NOT NULL, \
             expires_at INTEGER NOT NULL)"
        );
        database.run(&create, &[])?;
        columns = texts(database, "SELECT name FROM pragma_table_info(?)", name)?;
    }
    let is_present = |wanted: &&str| columns.iter().any(|it| it.eq_ignore_ascii_case(wanted));
    if let Some(missing) = COLUMNS.split(", ").find(|column| !is_present(column)) {
        return Err(Error::option(format!(
            "Option \"tableName\": table {name} has no column {missing}. Choose another name."
        )));
    }

    let other_setting = || {
        Error::option(format!(
            "Option \"hashKeys\": table {name} was made with hashKeys: {}. \
             Changing it would forget every key.",
            !hash_keys
        ))
    };
    let sample = database.all(&format!("SELECT k FROM \"{name}\" LIMIT 1"), &[])?;
    if let Some(Cell::Text(key)) = sample.first().and_then(|row| row.first())
        && key::is_hash(key) != *hash_keys
    {
        return Err(other_setting());
    }

    // An empty table shows no setting, and six columns leave no room for one. SQLite keeps the
    // comment in the index's definition, which is made once and goes when the table does.
    let index = format!("{name}_oncekey_expiry");
    let read_index = "SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE";
    let mut definitions = texts(database, read_index, &index)?;
    if definitions.is_empty() && *init {
        let create = format!(
            "CREATE INDEX IF NOT EXISTS \"{index}\" ON \"{name}\" (expires_at /* hashKeys={hash_keys} */)"
        );
        database.run(&create, &[])?;
        definitions = texts(database, read_index, &index)?;
    }
    if definitions.iter().any(|sql| sql.contains(&format!("hashKeys={}", !hash_keys))) {
        return Err(other_setting());
    }
    Ok(true)
}

fn texts(database: &mut impl Database, sql: &str, param: &str) -> Result<Vec<String>> {
    let cells = database.all(sql, &[Param::Text(param)])?.into_iter().flatten();
    Ok(cells
        .filter_map(|cell| if let Cell::Text(text) = cell { Some(text) } else { None })
        .collect())
}
