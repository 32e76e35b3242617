//! `warren consume`: takes messages off a queue and prints them.

use std::io::{self, IsTerminal};

use lapin::message::Delivery;
use lapin::types::ShortString;

use super::{link, name, reader};
use crate::cli::output::printable;
use crate::cli::process::StopRequests;

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Arguments {
    #[arg(value_parser = name)]
    queue: ShortString,

    #[command(flatten)]
    reader: reader::Reader,

    #[command(flatten)]
    link: link::Endpoint,
}

pub(in crate::cli) async fn run(Arguments { queue, reader, link }: Arguments) -> anyhow::Result<()> {
    let link = link.open("warren consume").await?;
    let on_terminal = io::stdout().is_terminal();
    let body = |Delivery { data, .. }: &Delivery| {
        Ok(if on_terminal { printable(&String::from_utf8_lossy(data)).into_bytes() } else { data.clone() })
    };
    let mut stop = StopRequests::listen()?;
    let printed = tokio::select! {
        printed = reader.print(&link, queue, body) => printed,
        () = stop.signal() => Ok(()),
    };
    printed.and(link.close().await)
}
