//! `inferscope check`.

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    data: super::DataFolder,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<std::process::ExitCode> {
    todo!("{:?}", arguments.data.path())
}
