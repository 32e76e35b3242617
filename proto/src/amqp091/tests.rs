//! Compares the hand-written codec with `amq-protocol`, and tests input that the library cannot express.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame};
use amq_protocol::protocol::basic::{self, AMQPMethod as Basic};
use amq_protocol::protocol::{AMQPClass, BasicProperties, channel, queue};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable, ShortString};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const FRAME_MAX: u32 = 4096;

fn reference(frames: impl IntoIterator<Item = AMQPFrame>) -> Vec<u8> {
    frames.into_iter().fold(Vec::new(), |out, frame| gen_frame(&frame)(WriteContext::from(out)).unwrap().write)
}

fn basic_frame(method: Basic) -> AMQPFrame {
    AMQPFrame::Method(1, AMQPClass::Basic(method))
}

fn header_frame(body_bytes: usize, properties: BasicProperties) -> AMQPFrame {
    AMQPFrame::Header(1, AMQPContentHeader { class_id: 60, body_size: body_bytes as u64, properties })
}

fn payload(frame: AMQPFrame) -> Vec<u8> {
    Frame::split_off(&mut reference([frame]).as_slice(), u32::MAX).unwrap().unwrap().payload.to_vec()
}

fn encoded(properties: BasicProperties) -> Vec<u8> {
    payload(header_frame(0, properties)).split_off(12)
}

fn owned_table(table: Table<'_>) -> FieldTable {
    let mut owned = FieldTable::default();
    for (name, value) in table.fields() {
        owned.insert(str::from_utf8(name).unwrap().into(), owned_value(value));
    }
    owned
}

fn owned_value(value: Value<'_>) -> AMQPValue {
    match value {
        Value::Bool(value) => AMQPValue::Boolean(value),
        Value::I8(value) => AMQPValue::ShortShortInt(value),
        Value::U8(value) => AMQPValue::ShortShortUInt(value),
        Value::I16(value) => AMQPValue::ShortInt(value),
        Value::U16(value) => AMQPValue::ShortUInt(value),
        Value::I32(value) => AMQPValue::LongInt(value),
        Value::U32(value) => AMQPValue::LongUInt(value),
        Value::I64(value) => AMQPValue::LongLongInt(value),
        Value::F32(value) => AMQPValue::Float(value),
        Value::F64(value) => AMQPValue::Double(value),
        Value::Decimal { scale, digits } => AMQPValue::DecimalValue(DecimalValue { scale, value: digits }),
        Value::Timestamp(value) => AMQPValue::Timestamp(value),
        Value::Text(text) => AMQPValue::LongString(text.into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.into()),
        Value::Array(array) => AMQPValue::FieldArray(array.values().map(owned_value).collect::<Vec<_>>().into()),
        Value::Table(table) => AMQPValue::FieldTable(owned_table(table)),
        Value::Void => AMQPValue::Void,
    }
}

fn name() -> impl Strategy<Value = ShortString> {
    "[a-z.é]{0,12}".prop_map(ShortString::from)
}

fn value() -> impl Strategy<Value = AMQPValue> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(AMQPValue::Boolean),
        any::<i8>().prop_map(AMQPValue::ShortShortInt),
        any::<u8>().prop_map(AMQPValue::ShortShortUInt),
        any::<i16>().prop_map(AMQPValue::ShortInt),
        any::<u16>().prop_map(AMQPValue::ShortUInt),
        any::<i32>().prop_map(AMQPValue::LongInt),
        any::<u32>().prop_map(AMQPValue::LongUInt),
        any::<i64>().prop_map(AMQPValue::LongLongInt),
        (-1e9..1e9_f32).prop_map(AMQPValue::Float),
        (-1e9..1e9_f64).prop_map(AMQPValue::Double),
        any::<(u8, u32)>().prop_map(|(scale, value)| AMQPValue::DecimalValue(DecimalValue { scale, value })),
        any::<u64>().prop_map(AMQPValue::Timestamp),
        vec(any::<u8>(), 0..9).prop_map(|text| AMQPValue::LongString(text.into())),
        vec(any::<u8>(), 0..9).prop_map(|bytes| AMQPValue::ByteArray(bytes.into())),
        Just(AMQPValue::Void),
    ];
    leaf.prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|values| AMQPValue::FieldArray(values.into())),
            btree_map(name(), inner, 0..4).prop_map(|fields| AMQPValue::FieldTable(fields.into())),
        ]
    })
}

fn properties() -> impl Strategy<Value = BasicProperties> {
    fn set<T>(
        to: BasicProperties,
        value: Option<T>,
        with: fn(BasicProperties, T) -> BasicProperties,
    ) -> BasicProperties {
        value.into_iter().fold(to, with)
    }
    let texts = [
        BasicProperties::with_content_type,
        BasicProperties::with_content_encoding,
        BasicProperties::with_correlation_id,
        BasicProperties::with_reply_to,
        BasicProperties::with_expiration,
        BasicProperties::with_message_id,
        BasicProperties::with_type,
        BasicProperties::with_user_id,
        BasicProperties::with_app_id,
        BasicProperties::with_cluster_id,
    ];
    let headers = option::of(btree_map(name(), value(), 0..5).prop_map(FieldTable::from));
    (vec(option::of(name()), texts.len()), headers, any::<(Option<u8>, Option<u8>, Option<u64>)>()).prop_map(
        move |(values, headers, (mode, priority, timestamp))| {
            let all =
                values.into_iter().zip(texts).fold(BasicProperties::default(), |all, (v, with)| set(all, v, with));
            let all = set(all, headers, BasicProperties::with_headers);
            let all = set(all, mode, BasicProperties::with_delivery_mode);
            let all = set(all, priority, BasicProperties::with_priority);
            set(all, timestamp, BasicProperties::with_timestamp)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(0x0091),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn properties_read_as_the_library_wrote_them(sent in properties()) {
        let bytes = encoded(sent.clone());
        let read = Properties::parse(&bytes).unwrap();
        prop_assert_eq!(&read.headers.map(owned_table), sent.headers());
        prop_assert_eq!(&read.priority, sent.priority());
        let texts = [
            (read.reply_to, sent.reply_to()),
            (read.expiration, sent.expiration()),
            (read.user_id, sent.user_id()),
        ];
        for (read, sent) in texts {
            prop_assert_eq!(read, sent.as_ref().map(|text| text.as_str().as_bytes()));
        }
    }

    #[test]
    fn cutting_a_header_out_changes_nothing_else(sent in properties(), hidden in value()) {
        let mut headers = sent.headers().clone().unwrap_or_default();
        let without = encoded(sent.clone().with_headers(headers.clone()));
        headers.insert("m-hidden".into(), hidden);
        let with = encoded(sent.with_headers(headers));
        let mut revision = Properties::parse(&with).unwrap().revise();
        revision.remove_header("m-hidden");
        prop_assert_eq!(revision.encode(), without);
    }

    #[test]
    fn revised_properties_are_written_as_the_library_writes_them(sent in properties(), added in value()) {
        // The library sorts headers, and a revision adds its own at the end.
        let last = "\u{10ffff}".repeat(60);
        let mut headers = sent.headers().clone().unwrap_or_default();
        headers.insert(last.as_str().into(), added);
        let expected = encoded(sent.clone().with_headers(headers).with_reply_to("here".into()));
        let added = Properties::parse(&expected).unwrap().headers.unwrap().get(&last).unwrap();

        let sent = encoded(sent);
        let mut revision = Properties::parse(&sent).unwrap().revise();
        revision.set_header(&last, Value::Void);
        revision.set_header(&last, added);
        revision.set_reply_to(b"here");
        prop_assert_eq!(revision.encode(), expected);
    }

    #[test]
    fn properties_that_are_cut_short_are_refused(sent in properties(), at: prop::sample::Index) {
        let bytes = encoded(sent);
        prop_assert!(Properties::parse(&bytes[..at.index(bytes.len())]).is_err());
    }

    #[test]
    fn damaged_properties_are_refused_or_can_be_walked(sent in properties(), at: prop::sample::Index, byte: u8) {
        let mut bytes = encoded(sent);
        *at.get_mut(&mut bytes) = byte;
        if let Ok(read) = Properties::parse(&bytes) {
            prop_assert_eq!(&read.revise().encode()[2..], &bytes[2..]);
        }
    }

    #[test]
    fn publishes_and_settlements_read_as_the_library_wrote_them(
        exchange in name(), key in name(), tag: u64, first: bool, second: bool,
    ) {
        let publish = basic::Publish {
            exchange: exchange.clone(), routing_key: key.clone(), mandatory: first, immediate: second,
        };
        let exchange = exchange.as_str().as_bytes();
        let routing_key = key.as_str().as_bytes();
        let read = Publish { exchange, routing_key, mandatory: first, immediate: second };
        let settle = |multiple, verdict| Method::Settle(Settle { tag, multiple, verdict });
        let [nacked, rejected] = if second { [Verdict::Requeue, Verdict::Fail] } else { [Verdict::Discard; 2] };
        let cases = [
            (Basic::Publish(publish), Method::Publish(read)),
            (Basic::Ack(basic::Ack { delivery_tag: tag, multiple: first }), settle(first, Verdict::Ack)),
            (Basic::Nack(basic::Nack { delivery_tag: tag, multiple: first, requeue: second }), settle(first, nacked)),
            (Basic::Reject(basic::Reject { delivery_tag: tag, requeue: second }), settle(false, rejected)),
        ];
        for (sent, expected) in cases {
            let bytes = payload(basic_frame(sent));
            prop_assert_eq!(Method::parse(&bytes).unwrap().1, expected);
        }
    }

    #[test]
    fn messages_are_written_as_the_library_writes_them(
        consumer_tag in name(), exchange in name(), routing_key in name(), sent in properties(),
        delivery_tag: u64, redelivered: bool, message_count: u32,
        body_bytes in prop_oneof![Just(0), 4087..4090_usize, 1..9000_usize],
    ) {
        let body = vec![0xCE; body_bytes];
        let properties = encoded(sent.clone());
        let content = Content {
            exchange: exchange.as_str().as_bytes(),
            routing_key: routing_key.as_str().as_bytes(),
            properties: &properties,
            body: &body,
        };
        let mut writer = FrameWriter::new(FRAME_MAX);
        writer.deliver(1, consumer_tag.as_str(), delivery_tag, redelivered, &content);
        writer.get_ok(1, delivery_tag, redelivered, message_count, &content);
        writer.return_unroutable(1, &content);

        let x = || exchange.clone();
        let key = || routing_key.clone();
        let methods = [
            Basic::Deliver(basic::Deliver {
                consumer_tag, delivery_tag, redelivered, exchange: x(), routing_key: key(),
            }),
            Basic::GetOk(basic::GetOk { delivery_tag, redelivered, exchange: x(), routing_key: key(), message_count }),
            Basic::Return(basic::Return {
                reply_code: 312, reply_text: "NO_ROUTE".into(), exchange: x(), routing_key: key(),
            }),
        ];
        let expected = reference(methods.into_iter().flat_map(|method| {
            let pieces = body.chunks(4088).map(|piece| AMQPFrame::Body(1, piece.to_vec()));
            [basic_frame(method), header_frame(body_bytes, sent.clone())].into_iter().chain(pieces)
        }));
        prop_assert_eq!(&writer.buffer()[..], expected);
    }
}

#[test]
fn replies_are_written_as_the_library_writes_them() {
    let mut writer = FrameWriter::new(FRAME_MAX);
    writer.heartbeat();
    writer.ack(1, 7, true);
    writer.nack(1, 9, true);
    writer.consume_ok(1, "c");
    writer.cancel(1, "c");
    writer.cancel_ok(1, "c");
    writer.queue_declare_ok(1, "q", 2, 3);
    writer.close(1, 404, &"é".repeat(200), MethodId::PUBLISH);

    let declared = queue::DeclareOk { queue: "q".into(), message_count: 2, consumer_count: 3 };
    let close = channel::Close { reply_code: 404, reply_text: "é".repeat(127).into(), class_id: 60, method_id: 40 };
    let expected = reference([
        AMQPFrame::Heartbeat,
        basic_frame(Basic::Ack(basic::Ack { delivery_tag: 7, multiple: true })),
        basic_frame(Basic::Nack(basic::Nack { delivery_tag: 9, multiple: true, requeue: false })),
        basic_frame(Basic::ConsumeOk(basic::ConsumeOk { consumer_tag: "c".into() })),
        basic_frame(Basic::Cancel(basic::Cancel { consumer_tag: "c".into(), nowait: true })),
        basic_frame(Basic::CancelOk(basic::CancelOk { consumer_tag: "c".into() })),
        AMQPFrame::Method(1, AMQPClass::Queue(queue::AMQPMethod::DeclareOk(declared))),
        AMQPFrame::Method(1, AMQPClass::Channel(channel::AMQPMethod::Close(close))),
    ]);
    assert_eq!(writer.buffer()[..], expected);
}

#[test]
fn a_frame_is_taken_only_once_it_is_whole() {
    let bytes = reference([AMQPFrame::Body(9, b"body".to_vec()), AMQPFrame::Heartbeat]);
    for len in 0..12 {
        assert_eq!(Frame::split_off(&mut &bytes[..len], FRAME_MAX), Ok(None), "{len} bytes");
    }
    let mut input = bytes.as_slice();
    let frame = Frame { kind: FrameKind::Body, channel: 9, payload: b"body" };
    assert_eq!(Frame::split_off(&mut input, FRAME_MAX), Ok(Some(frame)));
    assert_eq!(input.len(), 8);
}

#[test]
fn a_bad_frame_is_refused_as_early_as_it_shows() {
    let cases: [(&[u8], _); 3] = [
        (b"\x09\x00\x01\x00\x00\x00\x00", FrameError::UnknownKind(9)),
        (b"\x03\x00\x01\x00\x00\x10\x01", FrameError::TooLarge { size: 4097, max: FRAME_MAX }),
        (b"\x08\x00\x00\x00\x00\x00\x00\x01", FrameError::BadEnd(1)),
    ];
    for (mut input, error) in cases {
        assert_eq!(Frame::split_off(&mut input, FRAME_MAX), Err(error));
    }
}

#[test]
fn nesting_stops_at_its_limit() {
    let nested = |levels| {
        (1..levels).fold(Vec::new(), |inner: Vec<u8>, _| {
            [b"\x01kF".as_slice(), &u32::try_from(inner.len()).unwrap().to_be_bytes(), &inner].concat()
        })
    };
    assert!(Table::parse(&nested(NESTING_MAX)).is_ok());
    assert_eq!(Table::parse(&nested(NESTING_MAX + 1)), Err(Malformed::TooDeep));
}

#[test]
fn the_first_of_two_fields_with_one_name_counts() {
    assert_eq!(Table::parse(b"\x01kB\x01\x01kB\x02").unwrap().get("k"), Some(Value::U8(1)));
}

#[test]
fn a_routing_key_need_not_be_text() {
    let (_, method) = Method::parse(b"\x00\x3c\x00\x28\x00\x00\x00\x02\xff\x00\x00").unwrap();
    assert!(matches!(method, Method::Publish(Publish { routing_key: b"\xff\x00", .. })));
}

#[test]
fn a_prefetch_size_is_not_overlooked() {
    assert_eq!(Method::parse(b"\x00\x3c\x00\x0a\x00\x00\x00\x05\x00\x01\x00").unwrap().1, Method::QosInBytes(5));
}

#[test]
fn the_table_of_a_method_is_read_as_headers_are() {
    let table = b"\x02\xf6\xdfU\x00\x07\x01aL\0\0\0\0\0\0\0\x01\x01aV";
    let bind = [b"\x00\x32\x00\x14\0\0\x01q\x01x\x01k\x01\0\0\0\x14".as_slice(), table].concat();
    let Method::WithTable(AMQPClass::Queue(queue::AMQPMethod::Bind(method)), read) = Method::parse(&bind).unwrap().1
    else {
        panic!("queue.bind has a table");
    };
    assert_eq!((method.routing_key.as_str(), method.nowait), ("k", true));
    assert_eq!(read.fields().next(), Some((b"\xf6\xdf".as_slice(), Value::I16(7))));
    assert_eq!(read.get("a"), Some(Value::I64(1)));
    assert!(Method::parse(&[bind.as_slice(), b"x"].concat()).is_err());
}
