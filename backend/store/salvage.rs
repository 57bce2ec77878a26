//! Copies what can still be read of a damaged database, row by row. `VACUUM INTO` gives up at the first
//! damaged page, so a backup falls back on this.

use std::path::Path;

use anyhow::Result;
use futures_util::StreamExt;
use sqlx::sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, Connection, QueryBuilder, Row, SqliteConnection, TypeInfo, ValueRef};

use super::fault::{Fault, sqlite_fault};
use super::row::DEFAULT_PERIOD;
use super::tier::Tier;
use crate::signal::Millis;

#[derive(sqlx::FromRow)]
struct SchemaEntry {
    is_table: bool,
    name: String,
    sql: String,
}

/// Fills `empty_file` from `source`, which should be within a transaction. Gives the tables that lost rows.
pub async fn salvage(source: &mut SqliteConnection, empty_file: &Path) -> Result<Vec<String>> {
    let options = SqliteConnectOptions::new().filename(empty_file).auto_vacuum(SqliteAutoVacuum::Incremental);
    let mut connection = SqliteConnection::connect_with(&options.foreign_keys(false)).await?;
    let mut copy = connection.begin().await?;
    // Indexes and triggers come last, so that they neither slow the copying down nor act on it.
    let schema: Vec<SchemaEntry> = sqlx::query_as(
        r"SELECT type = 'table' AS is_table, name, sql FROM sqlite_schema
          WHERE sql NOT NULL AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY is_table DESC, rowid",
    )
    .fetch_all(&mut *source)
    .await?;
    let mut damaged = Vec::new();
    for SchemaEntry { is_table, name, sql } in schema {
        let has_rowid = !sql.to_uppercase().contains("WITHOUT ROWID");
        sqlx::query(AssertSqlSafe(sql)).execute(&mut *copy).await?;
        if is_table && !copy_table(source, &mut copy, &name, has_rowid).await? {
            damaged.push(name);
        }
    }
    sqlx::query("DELETE FROM sqlite_sequence").execute(&mut *copy).await?;
    copy_table(source, &mut copy, "sqlite_sequence", true).await?;
    mark_lost_chunks(source, &mut copy).await?;
    copy.commit().await?;
    connection.close().await?;
    Ok(damaged)
}

/// Says whether every row could be read. A table without row ids loses the rows after its first damage.
async fn copy_table(
    source: &mut SqliteConnection,
    copy: &mut SqliteConnection,
    name: &str,
    has_rowid: bool,
) -> Result<bool> {
    let table = format!("\"{}\"", name.replace('"', "\"\""));
    let select = match has_rowid {
        true => format!("SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid"),
        false => format!("SELECT ?, * FROM {table}"),
    };
    let (mut next, mut is_whole) = (i64::MIN, true);
    loop {
        let mut rows = sqlx::query(AssertSqlSafe(select.clone())).bind(next).fetch(&mut *source);
        loop {
            let Some(read) = rows.next().await else { return Ok(is_whole) };
            let Some(row) = unless_damaged(read)? else { break };
            insert(copy, &table, &row).await?;
            next = row.try_get::<i64, _>(0)?.saturating_add(1);
        }
        drop(rows);
        is_whole = false;
        if !has_rowid {
            return Ok(false);
        }
        let Some(readable) = next_readable(source, &select, next).await? else { return Ok(false) };
        next = readable;
    }
}

/// Finds the first row id after `broken` from which the table can be read again. It doubles its stride
/// until it is past the damage, and then bisects.
async fn next_readable(source: &mut SqliteConnection, select: &str, mut broken: i64) -> Result<Option<i64>> {
    let probe = format!("{select} LIMIT 1");
    let (mut stride, mut readable) = (1_i64, None);
    loop {
        let from = match readable {
            None if broken == i64::MAX => return Ok(None),
            None => broken.saturating_add(stride),
            Some(readable) if broken + 1 == readable => return Ok(Some(readable)),
            Some(readable) => i64::midpoint(broken, readable),
        };
        let first_row =
            sqlx::query(AssertSqlSafe(probe.clone())).bind(from).fetch_optional(&mut *source).await;
        match unless_damaged(first_row)? {
            Some(_) => readable = Some(from),
            None => (broken, stride) = (from, stride.saturating_mul(2)),
        }
    }
}

/// Inserts every column of the row but the first, which is its id.
async fn insert(copy: &mut SqliteConnection, table: &str, row: &SqliteRow) -> Result<()> {
    let mut statement = QueryBuilder::new(format!("INSERT OR IGNORE INTO {table} VALUES ("));
    let mut values = statement.separated(", ");
    for column in 1..row.len() {
        let kind = row
            .try_get_raw(column)
            .map(|value| (!value.is_null()).then(|| value.type_info().name().to_owned()))?;
        match kind.as_deref() {
            None => values.push_bind(None::<i64>),
            Some("INTEGER") => values.push_bind(row.try_get_unchecked::<i64, _>(column)?),
            Some("REAL") => values.push_bind(row.try_get_unchecked::<f64, _>(column)?),
            Some("TEXT") => {
                let bytes: Vec<u8> = row.try_get_unchecked(column)?;
                values.push_bind(String::from_utf8_lossy(&bytes).into_owned())
            }
            Some(_) => values.push_bind(row.try_get_unchecked::<Vec<u8>, _>(column)?),
        };
    }
    statement.push(")").build().execute(copy).await?;
    Ok(())
}

/// Puts an empty chunk in the place of each one that the index lists and the copy lacks. A read then
/// makes it up from finer data or warns of it, where it would otherwise show nothing and say nothing.
async fn mark_lost_chunks(source: &mut SqliteConnection, copy: &mut SqliteConnection) -> Result<()> {
    let mut listed =
        sqlx::query_as::<_, (i64, i64, i64)>("SELECT target, width_ms, start_ms FROM chunks").fetch(source);
    while let Some(read) = listed.next().await
        && let Some((target, width, start)) = unless_damaged(read)?
    {
        let Some(tier) = Tier::of_width(Millis(width)) else { continue };
        sqlx::query("INSERT OR IGNORE INTO chunks VALUES (?1, ?2, ?3, ?3, ?3 + ?4 - 1, ?5, x'')")
            .bind(target)
            .bind(width)
            .bind(start)
            .bind(tier.window().0)
            .bind(DEFAULT_PERIOD.0)
            .execute(&mut *copy)
            .await?;
    }
    Ok(())
}

fn unless_damaged<T>(outcome: sqlx::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if sqlite_fault(&error) == Some(Fault::Damaged) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}
