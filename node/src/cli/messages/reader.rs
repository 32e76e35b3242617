//! Printing what a queue delivers. A message is acked only after it has been written out.

use std::future;
use std::num::NonZeroUsize;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::protocol::basic::gen_properties;
use lapin::types::{FieldTable, ShortString};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::amqp::{self, AmqpClient};
use crate::broker::Envelope;
use crate::cli::client::seconds;
use crate::cli::exit::Exit;
use crate::cli::output::{self, printable};

const PREFETCH: u16 = 64;

/// How much to read, and how to print it.
#[derive(Debug, clap::Args)]
pub(super) struct Reader {
    /// Stop after this many messages
    #[arg(short, long)]
    count: Option<NonZeroUsize>,

    /// Stop when no message has come for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    idle: Option<Duration>,

    /// json prints each message whole, as one line
    #[arg(long, value_name = "FORMAT", default_value = "plain")]
    formatter: Formatter,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Formatter {
    Plain,
    Json,
}

impl Reader {
    /// Consumes from `queue` and prints each message. `plain` formats a message's line, unless JSON was asked for.
    pub(super) async fn print(
        &self,
        amqp: &AmqpClient,
        queue: ShortString,
        plain: impl Fn(&Delivery) -> anyhow::Result<Vec<u8>>,
    ) -> anyhow::Result<()> {
        // With a count, no further message may be delivered: it would be requeued with a higher delivery count.
        let prefetch = if self.count.is_some() { 1 } else { PREFETCH };
        let channel = &amqp.channel;
        amqp.call(channel.basic_qos(prefetch, BasicQosOptions::default())).await?;
        let consuming = channel.basic_consume(queue, "".into(), BasicConsumeOptions::default(), FieldTable::default());
        let consumer = amqp.call(consuming).await?;
        let tag = consumer.tag();
        let mut batches = consumer.ready_chunks(prefetch.into());
        let mut left = self.count.map_or(usize::MAX, NonZeroUsize::get);
        while left > 0 {
            let next = tokio::select! {
                biased;
                next = batches.next() => next,
                () = self.idle_timeout() => break,
            };
            let cancelled = || Exit::Unavailable.because("the node has cancelled the consumer; the queue may be gone");
            let mut bytes = Vec::new();
            let mut last = 0;
            for delivery in next.ok_or_else(cancelled)? {
                let delivery = delivery.map_err(|error| amqp::explain(&error))?;
                bytes.extend(match self.formatter {
                    Formatter::Plain => plain(&delivery)?,
                    Formatter::Json => printable(&to_json(&delivery)?.to_string()).into_bytes(),
                });
                bytes.push(b'\n');
                last = delivery.delivery_tag;
                left -= 1;
            }
            // A full pipe must not keep Ctrl-C waiting.
            spawn_blocking(move || output::write(&bytes)).await??;
            if left == 0 {
                amqp.call(channel.basic_cancel(tag.clone(), BasicCancelOptions::default())).await?;
            }
            amqp.call(channel.basic_ack(last, BasicAckOptions { multiple: true })).await?;
        }
        Ok(())
    }

    async fn idle_timeout(&self) {
        match self.idle {
            Some(idle) => sleep(idle).await,
            None => future::pending().await,
        }
    }
}

/// A message in the JSON form that the management API uses.
fn to_json(delivery: &Delivery) -> anyhow::Result<Value> {
    let (payload, encoding) = match str::from_utf8(&delivery.data) {
        Ok(text) => (text.to_owned(), "string"),
        Err(_) => (BASE64_STANDARD.encode(&delivery.data), "base64"),
    };
    Ok(json!({
        "exchange": delivery.exchange.as_str(),
        "routing_key": delivery.routing_key.as_str(),
        "redelivered": delivery.redelivered,
        "properties": properties(delivery)?,
        "payload": payload,
        "payload_bytes": delivery.data.len(),
        "payload_encoding": encoding,
    }))
}

pub(super) fn properties(delivery: &Delivery) -> anyhow::Result<Value> {
    let encoded = gen_properties(&delivery.properties)(Vec::new().into())?.write;
    Ok(crate::json::table_to_json(&Envelope::decode_properties(&encoded)?))
}
