//! Fuzzes the AMQP codec. On any bytes it must read what the `amq-protocol` library reads, within its memory bounds. A
//! revision of a message's properties must change only what it is told to change.

use std::collections::BTreeMap;

use amq_protocol::frame::AMQPFrameType;
use amq_protocol::frame::parsing::{parse_content_header, parse_raw_frame};
use amq_protocol::protocol::basic::AMQPMethod as Basic;
use amq_protocol::protocol::{AMQPClass, parse_class};
use amq_protocol::types::parsing::parse_value;
use amq_protocol::types::{AMQPValue, ShortString};
use warren_proto::amqp091::{
    ContentHeader, Frame, FrameError, FrameKind, Method, Properties, Publish, Settle, Table, Value, Verdict,
};

use crate::choices::{Choices, Choose};
use crate::{generate, peak_bytes};

/// Checks one frame, which may be damaged.
pub fn check(choices: &mut Choices<'_>) {
    let (kind, mut payload) = generate::any_frame(choices);
    if choices.one_in(2) {
        choices.damage(&mut payload);
    }
    let mut stream = generate::frame(kind, choices.byte().into(), &payload);
    if choices.one_in(4) {
        choices.damage(&mut stream);
    }
    let frame_max = choices.pick(&[128 << 10, 16]);
    match split(&stream, frame_max) {
        Some(Frame { kind: FrameKind::Method, payload, .. }) => method(payload),
        Some(Frame { kind: FrameKind::Header, payload, .. }) => {
            if let Some(properties) = content_header(payload) {
                revise(choices, &properties);
            }
        }
        _ => {}
    }
}

/// Splits a frame off `stream` with both parsers, and compares the results.
fn split(stream: &[u8], frame_max: u32) -> Option<Frame<'_>> {
    let mut rest = stream;
    let (ours, allocated) = peak_bytes(|| Frame::split_off(&mut rest, frame_max));
    assert_eq!(allocated, 0, "a frame is borrowed");
    let theirs = parse_raw_frame(AMQPFrameType::Body)(stream.get(1..)?);
    match (ours, theirs) {
        (Ok(Some(frame)), Ok((their_rest, raw))) => {
            assert_eq!((frame.kind as u8, frame.channel, frame.payload), (stream[0], raw.channel_id, raw.payload));
            assert!(rest == their_rest && frame.payload.len() <= frame_max as usize);
            return Some(frame);
        }
        (Ok(None), Err(error)) if error.is_incomplete() => {}
        (Err(FrameError::BadEnd(_)), Err(error)) if !error.is_incomplete() => {}
        (Err(FrameError::UnknownKind(kind)), _) if kind == stream[0] && ![1, 2, 3, 8].contains(&kind) => {}
        (Err(FrameError::TooLarge { size, .. }), _) if size > frame_max && size.to_be_bytes() == stream[3..7] => {}
        (ours, theirs) => panic!("{ours:?}, where the library has {theirs:?}"),
    }
    assert_eq!(rest, stream, "nothing is taken but a whole frame");
    None
}

/// Parses a method with both parsers, and compares the results.
fn method(payload: &[u8]) {
    let (ours, allocated) = peak_bytes(|| Method::parse(payload));
    let ours = ours.ok().map(|(_, method)| method);
    let allowed = if let Some(Method::Publish(_) | Method::Settle(_)) = ours { 0 } else { Method::GROWTH_MAX };
    assert!(allocated <= allowed * payload.len(), "{allocated} bytes of memory for a method of {}", payload.len());

    let theirs = parse_class(payload).ok().filter(|(rest, _)| rest.is_empty()).map(|(_, method)| method);
    let settle = |tag, multiple, verdict| Method::Settle(Settle { tag, multiple, verdict });
    let requeue_or_discard = |requeue, verdict| if requeue { verdict } else { Verdict::Discard };
    let expected = match (&theirs, &ours) {
        // The library drops a prefetch size, and refuses a name that is not UTF-8.
        (_, Some(Method::QosInBytes(size))) => {
            assert_eq!(size.to_be_bytes(), payload[4..8]);
            return;
        }
        (None, Some(Method::Publish(it))) => {
            assert!(!is_text(it.exchange) || !is_text(it.routing_key));
            return;
        }
        // Tables are compared where headers are.
        (_, Some(Method::WithTable(..))) => return,
        (None, _) => {
            assert_eq!(ours, None);
            return;
        }
        (Some(AMQPClass::Basic(Basic::Publish(it))), _) => Method::Publish(Publish {
            exchange: bytes(&it.exchange),
            routing_key: bytes(&it.routing_key),
            mandatory: it.mandatory,
            immediate: it.immediate,
        }),
        (Some(AMQPClass::Basic(Basic::Ack(it))), _) => settle(it.delivery_tag, it.multiple, Verdict::Ack),
        (Some(AMQPClass::Basic(Basic::Reject(it))), _) => {
            settle(it.delivery_tag, false, requeue_or_discard(it.requeue, Verdict::Fail))
        }
        (Some(AMQPClass::Basic(Basic::Nack(it))), _) => {
            settle(it.delivery_tag, it.multiple, requeue_or_discard(it.requeue, Verdict::Requeue))
        }
        (Some(_), _) => {
            assert!(matches!(ours, Some(Method::Other(_))), "{theirs:?} is read as {ours:?}");
            return;
        }
    };
    assert_eq!(ours, Some(expected));
}

/// Parses a content header with both parsers, and compares the results. Warren may accept more only where a name is not
/// UTF-8.
fn content_header(payload: &[u8]) -> Option<Properties<'_>> {
    let (ours, allocated) = peak_bytes(|| ContentHeader::parse(payload));
    assert_eq!(allocated, 0, "properties are borrowed");
    let theirs = parse_content_header(payload).ok().filter(|(rest, header)| rest.is_empty() && header.class_id == 60);
    let Some((_, theirs)) = theirs else {
        let ours = ours.ok()?.properties;
        let is_utf8 = |(_, value)| if let Value::Text(text) = value { is_text(text) } else { has_utf8_names(value) };
        assert!(!ours.revise().all().all(is_utf8), "the library refuses {ours:?}");
        return Some(ours);
    };
    let ContentHeader { body_bytes, properties: ours } = ours.expect("the library reads it");
    let size = theirs.body_size;
    let theirs = theirs.properties;
    assert_eq!((body_bytes, ours.priority, ours.timestamp), (size, *theirs.priority(), *theirs.timestamp()));
    assert_eq!(
        [ours.correlation_id, ours.reply_to, ours.expiration, ours.message_id, ours.user_id],
        [theirs.correlation_id(), theirs.reply_to(), theirs.expiration(), theirs.message_id(), theirs.user_id()]
            .map(|text| text.as_ref().map(bytes))
    );
    // Compare as text, because a NaN does not equal itself.
    let ours_rewritten = ours.headers.map(|headers| rewritten(Value::Table(headers)));
    assert_eq!(format!("{ours_rewritten:?}"), format!("{:?}", theirs.headers().clone().map(AMQPValue::FieldTable)));
    Some(ours)
}

/// The value as the library reads it, after Warren has read it and written it again.
fn rewritten(value: Value<'_>) -> AMQPValue {
    match value {
        Value::Array(array) => AMQPValue::FieldArray(array.values().map(rewritten).collect::<Vec<_>>().into()),
        Value::Table(table) => {
            let field = |(name, value)| (String::from_utf8_lossy(name).as_ref().into(), rewritten(value));
            AMQPValue::FieldTable(table.fields().map(field).collect::<BTreeMap<_, _>>().into())
        }
        _ => parse_value(&value.encode()[..]).expect("the library reads what Warren writes").1,
    }
}

fn has_utf8_names(value: Value<'_>) -> bool {
    match value {
        Value::Array(array) => array.values().all(has_utf8_names),
        Value::Table(table) => table.fields().all(|(name, value)| is_text(name) && has_utf8_names(value)),
        _ => true,
    }
}

/// Properties as plain lists of names and encoded values.
#[derive(Debug, PartialEq)]
struct Model {
    headers: Option<Vec<(Vec<u8>, Vec<u8>)>>,
    others: BTreeMap<&'static str, Vec<u8>>,
}

impl Model {
    fn of(properties: &Properties<'_>) -> Self {
        let headers = |table: Table<'_>| table.fields().map(|(name, value)| (name.into(), value.encode())).collect();
        let mut others: BTreeMap<_, _> = properties.revise().all().map(|(name, it)| (name, it.encode())).collect();
        others.remove("headers");
        Self { headers: properties.headers.map(headers), others }
    }

    fn remove_header(&mut self, name: &str) {
        if let Some(headers) = &mut self.headers {
            headers.retain(|(other, _)| other != name.as_bytes());
        }
    }
}

/// Makes the same random changes to the properties and to their [`Model`], and compares the results.
fn revise(choices: &mut Choices<'_>, properties: &Properties<'_>) {
    let mut revision = properties.revise();
    let mut model = Model::of(properties);
    assert_eq!(revision.encode()[2..], properties.bytes[2..], "all after the flags is passed on byte for byte");
    let new_values = generate::fields(choices, generate::HEADERS);
    for (_, value) in Table::parse(&new_values).into_iter().flat_map(Table::fields) {
        let (header, _) = choices.pick(generate::HEADERS);
        match choices.below(5) {
            0 => {
                revision.set_header(header, value);
                model.remove_header(header);
                model.headers.get_or_insert_default().push((header.into(), value.encode()));
            }
            1 => {
                revision.remove_header(header);
                model.remove_header(header);
            }
            2 => {
                revision.remove_expiration();
                model.others.remove("expiration");
            }
            3 => {
                revision.set_reply_to(header.as_bytes());
                model.others.insert("reply_to", Value::Text(header.as_bytes()).encode());
            }
            _ => {
                let octet = value.as_integer().and_then(|number| number.try_into().ok()).map(Value::U8);
                assert_eq!(revision.set("priority", value).is_ok(), octet.is_some());
                model.others.extend(octet.map(|octet| ("priority", octet.encode())));
            }
        }
    }
    let revised = generate::content_header(0, &revision.encode());
    assert_eq!(Model::of(&content_header(&revised).expect("a revision is well formed")), model);
}

fn is_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok()
}

fn bytes(text: &ShortString) -> &[u8] {
    text.as_str().as_bytes()
}
