//! `inferscope export`.

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    data: super::DataFolder,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    todo!("{:?}", arguments.data.path())
}
