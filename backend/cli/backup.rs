//! `inferscope backup`.

use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;

use crate::service::Service;
use crate::store::{DATABASE_FILE, Open};

/// Copy the database to one file, even while a server is running
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferscope backup /backups/inferscope-monday.db\n\n\
    To restore, put the file in an empty folder as inferscope.db, and serve that folder with --data.")]
pub struct Arguments {
    /// The file to create. It holds users and credentials as well as the history
    file: PathBuf,
    #[command(flatten)]
    data: super::DataFolder,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let back_up = async |service: &Service| Ok(service.back_up(&arguments.file).await?);
    Service::with_data_folder(&arguments.data.path()?, Open::Backup, back_up).await?;
    let (file, size) = (arguments.file.display(), ByteSize(arguments.file.metadata()?.len()));
    super::output::line(format_args!(
        "Wrote {file} ({size}). To restore it, put it in an empty data folder as {DATABASE_FILE}."
    ))
}
