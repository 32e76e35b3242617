//! Dead letters, due messages and moved ones.

use warren_machine::catalog::{Catalog, Command, DEFAULT_VHOST, Home, QueueDeclaration};

use warren_machine::{Boot, NodeId, Origin, Table, Timestamp};
use warren_proto::amqp091::{ArrayBuf, Properties, TableBuf, Value};
use warren_replication::MessageRewriter as _;

use super::*;
use crate::broker::error_text::text;
use crate::broker::{Address, Draft, Limits, User};

const DELAY: &str = "x-delay";

/// A message for the exchange `x` and the key `k`, that expires after 5 ms.
fn published(headers: &[(&str, Value<'_>)]) -> Message {
    let mut revision = Properties::parse(b"\x01\x00\x015").unwrap().revise();
    for &(name, value) in headers {
        revision.set_header(name, value);
    }
    let encoded = revision.encode();
    let properties = Properties::parse(&encoded).unwrap();
    let address = Address { exchange: b"x", routing_key: b"k" };
    Draft::from_amqp091(&User::named("guest"), Limits::default(), address, &properties, 0).unwrap().finish()
}

fn hand_off(message: &Message, source: &str, reason: Reason, routing_key: Option<&[u8]>) -> Message {
    let handoff = HandoffSource { source, reason, at: Timestamp(7000), exchange: "dlx", routing_key };
    MessageRewriter.readdress(&message.bytes, &handoff).unwrap()
}

fn after(deaths: &[(&str, Reason)]) -> Message {
    deaths.iter().fold(published(&[]), |message, &(source, reason)| hand_off(&message, source, reason, None))
}

/// A header, with the fields of its tables in the order of their names.
fn header(message: &Message, name: &str) -> String {
    fn show(value: &warren_machine::Value) -> String {
        match value {
            warren_machine::Value::Array(values) => {
                format!("[{}]", values.iter().map(show).collect::<Vec<_>>().join(", "))
            }
            warren_machine::Value::Table(table) => table.values().map(show).collect::<Vec<_>>().join(" "),
            other => text(other),
        }
    }
    show(&Envelope::open(&message.bytes).unwrap().headers()[name])
}

#[test]
fn deaths_are_listed_latest_first_and_repeats_are_counted() {
    let message = after(&[("work", Reason::Rejected), ("wait", Reason::Expired), ("work", Reason::Rejected)]);
    assert_eq!(header(&message, "x-death"), "[2 x 5 work rejected [k] 7, 1 dlx wait expired [k] 7]");
    assert_eq!([header(&message, "x-first-death-exchange"), header(&message, "x-last-death-exchange")], ["x", "dlx"]);
}

#[test]
fn a_dead_letter_neither_expires_again_nor_repeats_itself() {
    let message = published(&[("x-deduplication-header", Value::Text(b"id"))]);
    assert!(message.options.ttl_ms.is_some() && message.options.key.is_some());
    let letter = hand_off(&message, "q", Reason::Expired, None);
    assert_eq!((letter.options.ttl_ms, letter.options.key), (None, None));
    assert_eq!(usize::from(letter.options.head_bytes), letter.bytes.len());
}

#[test]
fn a_due_message_keeps_its_key_unless_it_has_died() {
    let message = published(&[("x-deduplication-header", Value::Text(b"id")), (DELAY, Value::I32(9))]);
    let key_when_due = |message| hand_off(message, "later", Reason::Due, None).options.key;
    let letter = hand_off(&message, "q", Reason::Rejected, None);
    assert_eq!((key_when_due(&message).is_some(), key_when_due(&letter)), (true, None));
}

#[test]
fn copies_follow_a_dead_letter_unless_its_key_is_replaced_and_blind_ones_stay_hidden() {
    let [cc, bcc] = [b"c", b"b"].map(|key| ArrayBuf::from_iter([Value::Text(key)]));
    let message = published(&[("CC", cc.as_value()), ("BCC", bcc.as_value())]);
    for (key, expected) in [(None, "k c b"), (Some(b"new".as_slice()), "new")] {
        let letter = hand_off(&message, "q", Reason::Rejected, key);
        assert_eq!(Envelope::open(&letter.bytes).unwrap().routing_keys().join(&b' '), expected.as_bytes());
        assert_eq!(header(&letter, "x-death"), "[1 x 5 q rejected [k, c] 7]");
    }
}

#[test]
fn a_moved_message_is_as_it_was_and_is_no_repeat() {
    let message = published(&[("x-deduplication-header", Value::Text(b"id"))]);
    let moved = hand_off(&message, "q", Reason::Moved, Some(b"unheeded"));
    assert_eq!((moved.bytes, moved.options.ttl_ms, moved.options.key), (message.bytes, Some(5), None));
}

#[test]
fn a_replayed_letter_has_its_old_address_and_keeps_its_history() {
    let [cc, bcc] = [b"c", b"b"].map(|key| ArrayBuf::from_iter([Value::Text(key)]));
    let message = published(&[("CC", cc.as_value()), ("BCC", bcc.as_value())]);
    for (key, expected) in [(None, "k c b"), (Some(b"new".as_slice()), "k c")] {
        let parked = hand_off(&hand_off(&message, "q", Reason::Rejected, key), "dead", Reason::Moved, None);
        assert_eq!(Envelope::open(&parked.bytes).unwrap().died_in(), Some("q"));
        let replayed = hand_off(&parked, "parked", Reason::Replayed, None);
        let envelope = Envelope::open(&replayed.bytes).unwrap();
        assert_eq!((envelope.exchange, envelope.routing_keys().join(&b' ')), (b"x".as_slice(), expected.into()));
        assert_eq!(envelope.properties, Envelope::open(&parked.bytes).unwrap().properties);
        assert_eq!(header(&hand_off(&replayed, "q", Reason::Rejected, key), "x-death"), "[2 x 5 q rejected [k, c] 7]");
    }
}

#[test]
fn a_history_that_a_publisher_wrote_counts_for_nothing() {
    let mut death = TableBuf::default();
    death.push("queue", Value::Text(b"next"));
    death.push("reason", Value::Text(b"expired"));
    let deaths = ArrayBuf::from_iter([death.as_value()]);
    let message = published(&[("x-death", deaths.as_value()), ("x-first-death-queue", Value::Text(b"next"))]);
    assert_eq!(Envelope::open(&hand_off(&message, "q", Reason::Moved, None).bytes).unwrap().died_in(), None);
    let letter = hand_off(&message, "q", Reason::Expired, None);
    assert_eq!(header(&letter, "x-death"), "[1 x 5 q expired [k] 7]");
    assert_eq!(header(&letter, "x-first-death-queue"), "q");
}

#[test]
fn only_a_cycle_that_no_consumer_or_operator_takes_part_in_is_cut() {
    use Reason::{DeliveryLimit, Expired, Moved, Overflow, Rejected, Replayed};
    let cases: [(&[_], &[&str]); 6] = [
        (&[("a", Expired), ("b", Overflow)], &["b", "a"]),
        (&[("a", Expired), ("b", Rejected)], &[]),
        (&[("a", Rejected), ("b", Expired)], &["b"]),
        (&[("a", DeliveryLimit), ("b", Expired)], &["b"]),
        (&[("a", Expired), ("b", Expired), ("c", Moved), ("a", Expired)], &["a"]),
        (&[("a", Expired), ("b", Expired), ("c", Replayed), ("b", Expired), ("a", Expired)], &["a", "b"]),
    ];
    for (history, expected) in cases {
        let message = after(history);
        let found: Vec<_> = cycle_queues(&Envelope::open(&message.bytes).unwrap()).collect();
        assert_eq!(found, expected, "{history:?}");
    }
}

#[test]
fn a_cut_cycle_is_told_from_a_missing_binding() {
    let declaration = QueueDeclaration {
        vhost: DEFAULT_VHOST.to_owned(),
        name: "q".to_owned(),
        durable: true,
        auto_delete: false,
        arguments: Table::new(),
        settings: Box::default(),
        home: Home::Replicated(vec![NodeId(1)]),
    };
    let mut catalog = Catalog::default();
    for command in [Command::NodeStarted(Origin { node: NodeId(1), boot: Boot(1) }), Command::DeclareQueue(declaration)]
    {
        catalog.apply(command, &mut Vec::new()).unwrap();
    }
    let vhost = catalog.vhost(DEFAULT_VHOST).unwrap();
    let cases = [(Reason::Rejected, b"q", Some(1)), (Reason::Expired, b"q", Some(0)), (Reason::Expired, b"r", None)];
    for (reason, key, expected) in cases {
        let handoff = HandoffSource { source: "q", reason, at: Timestamp(0), exchange: "", routing_key: Some(key) };
        let letter = MessageRewriter.readdress(&published(&[]).bytes, &handoff).unwrap();
        let targets = MessageRewriter.route(&letter, &handoff, vhost, &mut Routes::default());
        assert_eq!(targets.map(|targets| targets.len()), expected, "{handoff:?}");
    }
}

#[test]
fn a_due_message_has_its_delay_negated_and_is_otherwise_as_published() {
    let cases = [(Value::I32(9), Value::I32(-9)), (Value::I64(9), Value::I64(-9)), (Value::Text(b"9"), Value::I32(-9))];
    for (delay, negated) in cases {
        let due = hand_off(&published(&[(DELAY, delay)]), "x", Reason::Due, None);
        let expected = published(&[(DELAY, negated)]);
        assert_eq!((due.bytes, due.options), (expected.bytes, expected.options));
        assert_eq!(due.options.delay_ms, None);
    }
}
