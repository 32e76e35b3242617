//! Publishing one message, or asking where it would go.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use warren_machine::catalog::{Catalog, Resource};
use warren_machine::routing::RoutingStep;
use warren_machine::{Table, Value};

use crate::broker::{Address, Client, Draft, Error, Message, PublishOutcome, steps_of};
use crate::http::body::{self, JSON_BYTES_MAX};
use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::json::{Arguments, show};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::post("/api/exchanges/{vhost}/{exchange}/publish", Role::Management, publish),
        Route::post("/api/exchanges/{vhost}/{exchange}/route", Role::Management, preview),
    ]
}

#[derive(Deserialize)]
struct Request {
    routing_key: String,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
    /// Left as text until its size has been checked, since parsed JSON takes many times as much memory.
    properties: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    String,
    Base64,
}

async fn publish(mut call: Call) -> Reply {
    // Enough for the largest body in base64, or as text with many escapes.
    let bytes_max = call.broker().limits().body_bytes_max.saturating_mul(2).saturating_add(JSON_BYTES_MAX);
    let request: Request = body::parse(&call.bytes(bytes_max).await?)?;
    let client = call.client().await?;
    let message = request.into_message(&client, call.exchange("exchange"))?;
    match client.publish(message).await? {
        PublishOutcome::Refused => Err(Failure::bad_request("rejected Unable to publish message. Check queue limits.")),
        outcome => reply::json(&json!({ "routed": outcome == PublishOutcome::Routed })),
    }
}

/// A preview takes no permission, since it tells no more than the list of bindings does.
async fn preview(mut call: Call) -> Reply {
    #[derive(Deserialize)]
    struct PreviewRequest {
        routing_key: String,
        properties: Option<Box<RawValue>>,
    }
    let PreviewRequest { routing_key, properties } = call.json().await?;
    let request = Request { routing_key, properties, payload: String::new(), payload_encoding: Encoding::String };
    let client = call.client().await?;
    let exchange = call.exchange("exchange");
    let message = request.into_message(&client, exchange)?;
    let follow = |catalog: &Catalog| {
        let vhost = catalog.vhost(call.vhost()).ok().filter(|vhost| vhost.exchange(exchange).is_ok())?;
        let render = |(from, step)| render_step(catalog, from, step);
        Some(steps_of(vhost, exchange, &message).map(|steps| steps.into_iter().map(render).collect::<Vec<_>>()))
    };
    reply::json(&json!({ "steps": call.find(follow).await?? }))
}

fn render_step(catalog: &Catalog, from: &str, step: RoutingStep<'_>) -> serde_json::Value {
    let (kind, to) = match step {
        RoutingStep::Queue(id) => ("binding", catalog.queue_by_id(id).map(|queue| Resource::Queue(queue.name.clone()))),
        RoutingStep::Exchange(name) => ("binding", Some(Resource::Exchange(name.to_owned()))),
        RoutingStep::Alternate(name) => ("alternate", Some(Resource::Exchange(name.to_owned()))),
        RoutingStep::Delay => ("delay", None),
    };
    json!({ "from": from, "kind": kind, "to": to.as_ref().map(show::resource) })
}

impl Request {
    fn into_message(self, client: &Client, exchange: &str) -> Result<Message, Failure> {
        body::check_short("routing_key", &self.routing_key)?;
        let mut body = self.payload.into_bytes();
        if let Encoding::Base64 = self.payload_encoding {
            body.retain(|byte| !byte.is_ascii_whitespace()); // The `base64` command breaks its lines.
            body =
                BASE64.decode(body).map_err(|error| Failure::bad_request(format!("payload is not base64: {error}")))?;
        }
        let properties = self.properties.as_deref().map(table).transpose()?.unwrap_or_default();
        let address = Address { exchange: exchange.as_bytes(), routing_key: self.routing_key.as_bytes() };
        let limits = client.broker().limits();
        let mut draft = Draft::from_table(client.user(), limits, address, &properties, body.len() as u64)?;
        if draft.wants_direct_reply() {
            return Err(Error::NoReplyConsumer.into());
        }
        draft.append(&body);
        Ok(draft.finish())
    }
}

/// PHP and Erlang write an empty object as `[]`, and many clients write what is unset as null.
fn table(properties: &RawValue) -> Result<Table, Failure> {
    if properties.get().len() > JSON_BYTES_MAX {
        return Err(Failure::bad_request(format!("properties is larger than {JSON_BYTES_MAX} bytes")));
    }
    let parsed = serde_json::from_str(properties.get());
    let Arguments(mut table) = parsed.map_err(|error| Failure::bad_request(format!("properties: {error}")))?;
    table.retain(|_, value| *value != Value::Void && *value != Value::Array(Vec::new()));
    Ok(table)
}
