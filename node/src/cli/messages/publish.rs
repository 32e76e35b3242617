//! `warren publish`: succeeds only for messages that were routed and confirmed.

use std::pin::pin;

use anyhow::ensure;
use futures_util::stream::{self, LocalBoxStream};
use futures_util::{StreamExt, TryStreamExt};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Confirmation};
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, BufReader};

use super::{PERSISTENT, amqp, name};
use crate::cli::exit::Exit;
use crate::cli::output;

/// The largest body that any node can be set to accept.
const BODY_BYTES_MAX: u64 = 512 << 20;
const UNCONFIRMED_MAX: usize = 256;

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Arguments {
    /// With the default exchange, the name of a queue
    #[arg(value_parser = name)]
    routing_key: ShortString,

    /// All of standard input if it is left out
    body: Option<std::ffi::OsString>,

    /// The exchange to publish to
    #[arg(short, long, default_value = "", hide_default_value = true, value_parser = name)]
    exchange: ShortString,

    /// Make a message of each line of standard input
    #[arg(short, long, conflicts_with = "body")]
    lines: bool,

    /// A header whose value is text; repeat it for more
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(ShortString, String)>,

    /// The content type
    #[arg(long, value_name = "TYPE", value_parser = name)]
    content_type: Option<ShortString>,

    /// The priority
    #[arg(long)]
    priority: Option<u8>,

    /// The message's time to live
    #[arg(long, value_name = "MILLISECONDS")]
    ttl: Option<u32>,

    /// Set the x-delay header
    #[arg(long, value_name = "MILLISECONDS")]
    delay: Option<u32>,

    /// Say nothing on success
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    amqp: amqp::Endpoint,
}

pub(in crate::cli) async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { exchange, routing_key, .. } = &arguments;
    let amqp = arguments.amqp.open("warren publish").await?;
    amqp.call(amqp.channel.confirm_select(ConfirmSelectOptions::default())).await?;
    let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
    let send = async |body: Vec<u8>| {
        let properties = arguments.properties();
        amqp.call(amqp.channel.basic_publish(exchange.clone(), routing_key.clone(), options, &body, properties)).await
    };
    let mut confirmed = 0_u64;
    let publishing = async {
        let confirms = arguments.bodies().and_then(&send).map_ok(|confirm| amqp.call(confirm));
        let mut confirms = pin!(confirms.try_buffered(UNCONFIRMED_MAX));
        while let Some(confirmation) = confirms.try_next().await? {
            match confirmation {
                Confirmation::Ack(None) => confirmed += 1,
                Confirmation::Ack(Some(_)) => return Err(arguments.unroutable()),
                _ => return Err(Exit::TempFail.because("a queue has refused the message; it may be full")),
            }
        }
        Ok(())
    };
    match publishing.await {
        Err(error) if arguments.lines => Err(error.context(format!("stopped with {confirmed} lines confirmed"))),
        result => result,
    }?;
    let _ = amqp.close().await; // All messages are confirmed. Failing now would invite a duplicate.
    if !arguments.quiet {
        output::line(format_args!("Published {confirmed} message{}", if confirmed == 1 { "" } else { "s" }))?;
    }
    Ok(())
}

impl Arguments {
    fn bodies(&self) -> LocalBoxStream<'static, anyhow::Result<Vec<u8>>> {
        if let Some(body) = &self.body {
            return stream::iter([Ok(body.as_encoded_bytes().to_vec())]).boxed_local();
        }
        if !self.lines {
            return stream::once(async {
                let mut body = Vec::new();
                checked(io::stdin().take(BODY_BYTES_MAX + 1).read_to_end(&mut body).await).map(|_| body)
            })
            .boxed_local();
        }
        stream::try_unfold((BufReader::new(io::stdin()), true), |(mut input, is_first)| async move {
            let mut line = Vec::new();
            let size = checked((&mut input).take(BODY_BYTES_MAX + 1).read_until(b'\n', &mut line).await)?;
            Ok((size > 0).then(|| (trim(&line, is_first).to_vec(), (input, false))))
        })
        .boxed_local()
    }

    fn properties(&self) -> BasicProperties {
        let mut headers = FieldTable::default();
        for (name, text) in &self.headers {
            headers.insert(name.clone(), AMQPValue::LongString(text.as_str().into()));
        }
        if let Some(delay) = self.delay {
            headers.insert("x-delay".into(), AMQPValue::LongLongInt(delay.into()));
        }
        let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        if !headers.inner().is_empty() {
            properties = properties.with_headers(headers);
        }
        if let Some(content_type) = &self.content_type {
            properties = properties.with_content_type(content_type.clone());
        }
        if let Some(priority) = self.priority {
            properties = properties.with_priority(priority);
        }
        if let Some(ttl) = self.ttl {
            properties = properties.with_expiration(ttl.to_string().into());
        }
        properties
    }

    fn unroutable(&self) -> anyhow::Error {
        let Self { exchange, routing_key, amqp: amqp::Endpoint { vhost, .. }, .. } = self;
        Exit::Data.because(if exchange.is_empty() {
            format!("no queue '{routing_key}' in vhost '{vhost}'")
        } else {
            format!("exchange '{exchange}' routes the key '{routing_key}' to no queue")
        })
    }
}

fn header(text: &str) -> Result<(ShortString, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it is not of the form NAME=VALUE")?;
    Ok((name(key)?, value.to_owned()))
}

fn checked(read: io::Result<usize>) -> anyhow::Result<usize> {
    let size = read.map_err(|error| Exit::NoInput.because(format_args!("cannot read standard input: {error}")))?;
    ensure!(size as u64 <= BODY_BYTES_MAX, Exit::Data.because("the body is larger than 512 MiB"));
    Ok(size)
}

/// A line without its line end, and without the byte order mark that a file from Windows may start with.
fn trim(line: &[u8], is_first: bool) -> &[u8] {
    let line = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_first).unwrap_or(line);
    line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line)
}
