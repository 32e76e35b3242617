//! `warren trace`: prints copies of what is published and delivered in a virtual host, and leaves the messages alone.

use anyhow::Context;
use itertools::Itertools;
use jiff::Timestamp;
use lapin::message::Delivery;
use lapin::options::{QueueBindOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::amqp::{self, AmqpClient};
use super::{name, reader};
use crate::cli::output::{self, cell, printable};
use crate::process::StopRequests;

const EXCHANGE: &str = "amq.rabbitmq.trace";
/// A reader that falls further behind than this loses the oldest copies, and so cannot fill the node's disk.
const BACKLOG_BYTES_MAX: i64 = 64 << 20;

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Arguments {
    /// Which events to show, as topic patterns over publish.EXCHANGE and deliver.QUEUE
    #[arg(default_value = "#", value_parser = name)]
    patterns: Vec<ShortString>,

    #[command(flatten)]
    reader: reader::Reader,

    #[command(flatten)]
    amqp: amqp::Endpoint,
}

pub(in crate::cli) async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let amqp = arguments.amqp.open("warren trace").await?;
    let queue = subscribe(&amqp, arguments.patterns).await?;
    let vhost = arguments.amqp.vhost.as_str();
    let was_on = amqp.api.get::<Value>(&["vhosts", vhost]).await?["tracing"] == true;
    let switch = async |on: bool| {
        if was_on { Ok(()) } else { amqp.api.put(&["vhosts", vhost], &json!({ "tracing": on })).await }
    };

    let mut stop = StopRequests::listen()?;
    let mut terminal_closed = signal(SignalKind::hangup()).context("cannot handle SIGHUP")?;
    // A failed request may still have turned tracing on, so from here on every path must turn it off again.
    let printed = async {
        switch(true).await?;
        output::print_stderr(format_args!("Tracing vhost '{vhost}'. Ctrl-C stops."));
        tokio::select! {
            printed = arguments.reader.print(&amqp, queue, describe) => printed,
            () = stop.signal() => Ok(()),
            _ = terminal_closed.recv() => Ok(()),
        }
    };
    let printed = printed.await;
    let switched_off = async {
        // The `PUT` would recreate a virtual host that has been deleted meanwhile.
        if amqp.api.find::<Value>(&["vhosts", vhost]).await?.is_some() { switch(false).await } else { Ok(()) }
    };
    switched_off.await.context("tracing may still be on; `warren ctl trace_off` turns it off")?;
    printed.and(amqp.close().await)
}

async fn subscribe(amqp: &AmqpClient, patterns: Vec<ShortString>) -> anyhow::Result<ShortString> {
    let options = QueueDeclareOptions { exclusive: true, ..QueueDeclareOptions::default() };
    let mut limit = FieldTable::default();
    limit.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(BACKLOG_BYTES_MAX));
    let queue = amqp.call(amqp.channel.queue_declare("".into(), options, limit)).await?.name().clone();
    for pattern in patterns {
        let options = QueueBindOptions::default();
        let arguments = FieldTable::default();
        amqp.call(amqp.channel.queue_bind(queue.clone(), EXCHANGE.into(), pattern, options, arguments)).await?;
    }
    Ok(queue)
}

/// One line for a traced message: the time, the event, the user, the routing keys and the body.
fn describe(copy: &Delivery) -> anyhow::Result<Vec<u8>> {
    let headers = &reader::properties(copy)?["headers"];
    let cells = [
        format!("{:.3}", Timestamp::now()),
        copy.routing_key.to_string(),
        cell(&headers["user"]),
        headers["routing_keys"].as_array().into_iter().flatten().map(cell).join(","),
        String::from_utf8_lossy(&copy.data).into_owned(),
    ];
    Ok(cells.iter().map(|cell| printable(cell)).join("\t").into_bytes())
}
