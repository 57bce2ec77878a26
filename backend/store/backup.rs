//! Takes a consistent copy of the database, even while it is in use.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::Store;
use super::fault::{Fault, fault_of, sqlite_fault};
use super::open::private_file;
use super::salvage::salvage;

impl Store {
    /// The copy appears under its name only once it is whole. It holds credentials, so it is private.
    pub async fn back_up(&self, file: &Path) -> Result<()> {
        let shown = file.display();
        ensure!(
            !file.is_dir(),
            "{shown} is a folder; name a file, such as {}",
            file.join("backup.db").display()
        );
        ensure!(!file.exists(), "{shown} already exists; name a new file, or remove that one first");
        let partial =
            std::path::absolute(file)?.with_added_extension(format!("{}.partial", std::process::id()));
        let created = private_file().create_new(true).open(&partial);
        created.map_err(|error| {
            anyhow!("cannot create {shown} ({error}); name a file in a folder that this user can write to")
        })?;
        let outcome = self.copy_into(&partial).await.and_then(|()| Ok(std::fs::rename(&partial, file)?));
        outcome.map_err(|error| {
            std::fs::remove_file(&partial).ok();
            match fault_of(&error) {
                Some(Fault::Full | Fault::Failing) => anyhow!(
                    "the disk has no room for {shown}; free some space, or name a file on another disk"
                ),
                _ => self.explain(error),
            }
        })
    }

    async fn copy_into(&self, empty_file: &Path) -> Result<()> {
        let name = empty_file.to_str().context("the backup's path is not valid Unicode; choose another")?;
        match sqlx::query("VACUUM INTO ?").bind(name).execute(self.readers()).await {
            Err(error) if sqlite_fault(&error) == Some(Fault::Damaged) => {
                self.salvage_into(empty_file).await?
            }
            outcome => _ = outcome?,
        }
        Ok(File::options().write(true).open(empty_file)?.sync_all()?)
    }

    async fn salvage_into(&self, file: &Path) -> Result<()> {
        File::options().write(true).truncate(true).open(file)?;
        let mut snapshot = self.readers().begin().await?;
        let lost = match salvage(&mut snapshot, file).await?.as_slice() {
            [] => "No row was lost".to_owned(),
            tables => format!("Some rows of {} could not be read and are left out", tables.join(", ")),
        };
        tracing::warn!(
            "the database is damaged, so it was copied row by row. {lost}; restore this copy in its place"
        );
        Ok(())
    }
}
