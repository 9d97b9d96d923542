//! Opening a database file with the bundled SQLite, and making sure that it is oncekey's.
//!
//! Closing any descriptor of a file drops all of the process's POSIX locks on it, whoever took
//! them (sqlite.org/howtocorrupt.html, 2.2). So the header is read before SQLite touches the
//! file, through a descriptor that stays open for as long as anyone here may hold a lock.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fs4::FileExt;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::error::{Error, Result};

/// "once" in ASCII, at offset 68 of the file.
const APPLICATION_ID: i32 = 0x6f6e_6365;
const MAGIC: &[u8] = b"SQLite format 3\0";
/// Under the default `storeTimeoutMs`, so that the error can name the lock.
const LOCK_WAIT: Duration = Duration::from_secs(3);
const LOCK_POLL: Duration = Duration::from_millis(1);
const ALLOCATION_STEP: u64 = 4 << 20;

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Synchronous {
    Full,
    Normal,
}

/// Each open file's descriptor, and the number of connections on it.
static OPEN_FILES: Mutex<BTreeMap<PathBuf, (Arc<File>, usize)>> = Mutex::new(BTreeMap::new());

struct FileInUse(PathBuf, Weak<File>);

impl FileInUse {
    fn claim(path: &Path) -> Result<Self> {
        let mut open_files = OPEN_FILES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(path) = fs::canonicalize(path)
            && let Some((file, connections)) = open_files.get_mut(&path)
        {
            *connections += 1;
            return Ok(Self(path, Arc::downgrade(file)));
        }

        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.open(path).map_err(cannot_open)?;
        let mut header = Vec::new();
        (&file).take(72).read_to_end(&mut header).map_err(cannot_open)?;
        if !header.is_empty() && !header.starts_with(MAGIC) {
            return Err(Error::store("SQLITE_NOTADB", "the file is corrupt or is not a database"));
        }
        if !header.is_empty() && header.get(68..) != Some(&APPLICATION_ID.to_be_bytes()) {
            // The application's own SQLite may hold locks on it.
            std::mem::forget(file);
            return Err(foreign());
        }
        let path = fs::canonicalize(path).map_err(cannot_open)?;
        let file = Arc::new(file);
        let in_use = Self(path.clone(), Arc::downgrade(&file));
        open_files.insert(path, (file, 1));
        Ok(in_use)
    }
}

impl Drop for FileInUse {
    fn drop(&mut self) {
        let mut open_files = OPEN_FILES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, connections)) = open_files.get_mut(&self.0) {
            *connections -= 1;
            if *connections == 0 {
                open_files.remove(&self.0);
            }
        }
    }
}

fn cannot_open(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Error::store("SQLITE_READONLY", format!("the database is read-only: {error}"))
        }
        _ => Error::store("SQLITE_CANTOPEN", format!("the database cannot be opened: {error}")),
    }
}

fn foreign() -> Error {
    let message = "the database belongs to another application. Give SqliteAdapter a file of its \
                   own, or share this one through idempotencyKey.dbStore({ db })";
    Error::store("SQLITE_FOREIGN", message)
}

pub struct OpenFile {
    pub connection: Connection,
    /// Declared last, so it is dropped after the connection.
    in_use: FileInUse,
}

impl OpenFile {
    pub fn open(path: &Path, synchronous: Synchronous) -> Result<Self> {
        let in_use = FileInUse::claim(path)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(&in_use.0, flags)?;
        // SQLite's own handler backs off to 100 ms, and starves behind a busy sibling process.
        connection.busy_handler(Some(wait_for_lock))?;

        // Racing openers can be refused a lock without the handler being asked.
        let started = Instant::now();
        while let Err(error) = mark_and_enter_wal(&connection) {
            if error.code() != "SQLITE_BUSY" || started.elapsed() > LOCK_WAIT {
                return Err(error);
            }
            sleep(LOCK_POLL);
        }
        let level = match synchronous {
            Synchronous::Full => "FULL",
            Synchronous::Normal => "NORMAL",
        };
        // secure_delete overwrites what resealing replaces. macOS flushes its disk only on fullfsync.
        connection.execute_batch(&format!(
            "PRAGMA synchronous = {level}; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; \
             PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 8192; \
             PRAGMA journal_size_limit = 67108864;"
        ))?;
        Ok(Self { connection, in_use })
    }

    /// Takes the disk space that the open transaction's pages will need in the main file. If only
    /// the WAL held them, a full disk would stop every checkpoint, and with that every delete.
    pub fn allocate_for_checkpoint(&self) -> Result<()> {
        let pragma = |sql| self.connection.prepare_cached(sql)?.query_row([], |row| row.get(0));
        let (pages, page_size): (u32, u32) =
            (pragma("PRAGMA page_count")?, pragma("PRAGMA page_size")?);
        let needed = u64::from(pages) * u64::from(page_size);
        let Some(file) = self.in_use.1.upgrade() else { return Ok(()) };
        if file.metadata().is_ok_and(|it| it.len() >= needed) {
            return Ok(());
        }
        let ahead = FileExt::allocate(&*file, needed.next_multiple_of(ALLOCATION_STEP));
        match ahead.or_else(|_| FileExt::allocate(&*file, needed)).map_err(|error| error.kind()) {
            Err(ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge) => {
                Err(Error::store("SQLITE_FULL", "the database's disk is full"))
            }
            // Not every file system can allocate.
            _ => Ok(()),
        }
    }

    /// Moves the WAL's pages to the main file, so that the next write needs no more disk.
    pub fn reuse_wal(&self) {
        // If this fails, so does that write, which reports it.
        let _ = self.connection.query_row("PRAGMA wal_checkpoint(RESTART)", [], |_| Ok(()));
    }

    /// Overwriting what is deleted takes as much room in the WAL as the row had.
    pub fn without_overwriting<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.connection.execute_batch("PRAGMA secure_delete = FAST")?;
        let outcome = action();
        self.connection.execute_batch("PRAGMA secure_delete = ON")?;
        outcome
    }
}

fn wait_for_lock(attempts: i32) -> bool {
    sleep(LOCK_POLL);
    LOCK_POLL * attempts.unsigned_abs() < LOCK_WAIT
}

/// The mark goes in before WAL mode does, so that it is in the main file where `claim` reads it.
fn mark_and_enter_wal(connection: &Connection) -> Result<()> {
    let (id, tables): (i32, i32) = connection.query_row(
        "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id",
        [],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?;
    if (id, tables) == (0, 0) {
        connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    } else if id != APPLICATION_ID {
        return Err(foreign());
    }
    let mode: String = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    if mode != "wal" {
        return Err(Error::store("SQLITE_CANTOPEN", "this file system does not support WAL mode"));
    }
    Ok(())
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let (reason, cause) = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                ("SQLITE_BUSY", "is locked")
            }
            Some(ErrorCode::ReadOnly) => ("SQLITE_READONLY", "is read-only"),
            Some(ErrorCode::DiskFull) => ("SQLITE_FULL", "or its disk is full"),
            Some(ErrorCode::DatabaseCorrupt) => ("SQLITE_CORRUPT", "is corrupt"),
            Some(ErrorCode::NotADatabase) => ("SQLITE_NOTADB", "is corrupt"),
            Some(ErrorCode::CannotOpen) => ("SQLITE_CANTOPEN", "cannot be opened"),
            Some(ErrorCode::SystemIoFailure) => ("SQLITE_IOERR", "met a failing or full disk"),
            _ => ("SQLITE_ERROR", "refused a statement"),
        };
        Self::store(reason, format!("the database {cause} ({error})"))
    }
}
