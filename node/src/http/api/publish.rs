//! Publishing one message.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use warren_machine::{Table, Value};
use warren_proto::amqp::Properties;

use crate::broker::{Client, Draft, Error, Message, Published, encode_properties};
use crate::http::body::{self, JSON_BYTES_MAX};
use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::json::Arguments;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) fn routes() -> Vec<Route> {
    vec![Route::post("/api/exchanges/{vhost}/{exchange}/publish", Role::Management, publish)]
}

#[derive(Deserialize)]
struct Request {
    routing_key: String,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
    /// Its size is checked before it becomes a tree, which takes many times the memory of its text.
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
    match client.publish(&message).await? {
        Published::Refused => Err(Failure::bad_request("rejected Unable to publish message. Check queue limits.")),
        outcome => reply::json(&json!({ "routed": outcome == Published::Routed })),
    }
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
        let properties = encode_properties(&self.properties.as_deref().map(table).transpose()?.unwrap_or_default())?;
        let properties = Properties::parse(&properties).or(Err(Error::UnreadableMessage))?;
        let address = (exchange.as_bytes(), self.routing_key.as_bytes());
        let mut draft = Draft::new(client.user(), client.broker().limits(), address, &properties, body.len() as u64)?;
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
