//! `warren consume`: takes messages off a queue and prints them.

use std::io::{self, IsTerminal};

use lapin::message::Delivery;
use lapin::types::ShortString;

use super::{amqp, name, reader};
use crate::cli::output::printable;
use crate::process::StopRequests;

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Arguments {
    #[arg(value_parser = name)]
    queue: ShortString,

    #[command(flatten)]
    reader: reader::Reader,

    #[command(flatten)]
    amqp: amqp::Endpoint,
}

pub(in crate::cli) async fn run(Arguments { queue, reader, amqp }: Arguments) -> anyhow::Result<()> {
    let amqp = amqp.open("warren consume").await?;
    let on_terminal = io::stdout().is_terminal();
    let body = |Delivery { data, .. }: &Delivery| {
        Ok(if on_terminal { printable(&String::from_utf8_lossy(data)).into_bytes() } else { data.clone() })
    };
    let mut stop = StopRequests::listen()?;
    let printed = tokio::select! {
        printed = reader.print(&amqp, queue, body) => printed,
        () = stop.signal() => Ok(()),
    };
    printed.and(amqp.close().await)
}
