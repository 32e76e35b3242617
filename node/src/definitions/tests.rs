//! Tests of how a file is parsed. The cluster tests import files into running nodes.

use expect_test::expect;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::plan::{ImportStep, Plan};

/// One line for each step and each skipped item, or the error.
fn read(file: &[u8], into: Option<&str>) -> String {
    let describe = |(item, step): &(String, ImportStep)| match step {
        ImportStep::Ready(command) => format!("{item}: {command:?}"),
        ImportStep::User(name, _) => format!("{item}: {name}"),
        ImportStep::Exchange(vhost, spec) => format!("{item}: {vhost} {spec:?}"),
        ImportStep::Queue(vhost, spec) => format!("{item}: {vhost} {spec:?}"),
    };
    match Plan::of(file, into) {
        Ok(Plan { steps, skipped }) => {
            let skipped = skipped.iter().map(|it| format!("skipped {}: {}", it.item, it.reason));
            steps.iter().map(describe).chain(skipped).join("\n")
        }
        Err(error) => error.to_string(),
    }
}

fn read_json(file: &Json) -> String {
    read(file.to_string().as_bytes(), Some("/"))
}

#[test]
fn spacing_line_ends_and_a_byte_order_mark_make_no_difference() {
    let file = json!({ "queues": [{ "name": "a b", "arguments": { "x-max-length": 1 } }] });
    let saved = format!("\u{feff}\r\n{file:#}\r\n").replace('\n', "\r\n").replace("  ", "\t");
    assert_eq!(read(saved.as_bytes(), Some("/")), read_json(&file));
    assert!(read_json(&file).contains("x-max-length"));
}

#[test]
fn the_error_for_utf_16_names_the_encoding() {
    for text in ["\u{feff}{}", "{}"] {
        for encode in [u16::to_le_bytes, u16::to_be_bytes] {
            let file: Vec<_> = text.encode_utf16().flat_map(encode).collect();
            assert!(read(&file, None).contains("UTF-16"), "{file:?}");
        }
    }
}

#[test]
fn older_forms_mean_what_the_present_ones_do() {
    let queue = |fields: Json| read_json(&json!({ "queues": [fields] }));
    let plain = json!({ "name": "q", "durable": true, "arguments": {} });
    let quorum = json!({ "name": "q", "arguments": { "x-queue-type": "quorum" } });
    let cases = [
        (json!({ "name": "q", "durable": "true", "arguments": [] }), &plain),
        (json!({ "name": "q", "arguments": null }), &plain),
        (json!({ "name": "q", "arguments": { "x-queue-type": "undefined" } }), &plain),
        (json!({ "name": "q", "type": "quorum" }), &quorum),
        (json!({ "name": "q", "type": "rabbit_quorum_queue" }), &quorum),
    ];
    for (old, present) in cases {
        assert_eq!(queue(old), queue(present.clone()));
    }
}

#[test]
fn what_warren_has_no_feature_for_is_named_and_takes_its_bindings_along() {
    let bind = |source, queue| json!({ "source": source, "destination": queue, "destination_type": "queue" });
    let file = json!({
        "users": [{ "name": "ann" }],
        "parameters": [{ "component": "shovel", "name": "s", "value": { "src-uri": "amqp://ann:secret@host" } }],
        "policies": [{ "name": "p", "pattern": "", "definition": { "federation-upstream-set": "all" } }],
        "exchanges": [{ "name": "dice", "type": "x-random" }, { "name": "amq.direct", "type": "direct" }],
        "queues": [{ "name": "log", "arguments": { "x-queue-type": "stream" } }],
        "bindings": [bind("dice", "q"), bind("amq.direct", "log"), bind("amq.rabbitmq.log", "q"), bind("", "q")],
        "queus": [{}],
    });
    expect![[r"
        skipped users: these are not imported into one virtual host
        skipped parameters[0] (component 'shovel', name 's'): component 'shovel' is not supported by this version of Warren
        skipped policies[0] (name 'p'): its key 'federation-upstream-set' is kept, but has no effect in Warren
        skipped exchanges[0] (name 'dice'): exchange type 'x-random' is not supported by this version of Warren
        skipped queues[0] (name 'log'): queue type 'stream' is not supported by this version of Warren
        skipped bindings[0] (source 'dice', destination 'q'): one of its ends is left out
        skipped bindings[1] (source 'amq.direct', destination 'log'): one of its ends is left out
        skipped bindings[2] (source 'amq.rabbitmq.log', destination 'q'): exchange 'amq.rabbitmq.log' is not supported by this version of Warren
        skipped queus: definitions have no such section"]].assert_eq(&read_json(&file).lines().filter(|line| line.starts_with("skipped")).join("\n"));
}

#[test]
fn a_user_is_restricted_before_being_let_in_and_a_limit_on_queues_comes_last() {
    let file = json!({
        "users": [{ "name": "ann", "limits": { "max-channels": 1 } }],
        "permissions": [{ "user": "ann", "vhost": "/", "configure": "", "write": ".*", "read": "" }],
        "topic_permissions": [{ "user": "ann", "vhost": "/", "exchange": "amq.topic", "write": "^a", "read": "" }],
        "parameters": [{ "vhost": "/", "component": "vhost-limits", "name": "limits", "value": { "max-queues": 0 } }],
        "queues": [{ "name": "q", "vhost": "/" }],
    });
    let steps = read(file.to_string().as_bytes(), None);
    let sections = steps.lines().filter_map(|line| line.split('[').next()).dedup().join(" ");
    assert_eq!(sections, "users topic_permissions permissions parameters queues parameters");
}

#[test]
fn a_refusal_names_the_item_and_the_cause_but_no_secret() {
    let deep = (0..64).fold(json!({}), |inner, _| json!({ "a": inner }));
    let files = [
        json!([]),
        json!({ "queues": {} }),
        json!({ "queues": [7] }),
        json!({ "queues": [{ "name": "q" }] }),
        json!({ "queues": [{ "name": "q", "vhost": "/", "durable": "maybe" }] }),
        json!({ "queues": [{ "name": "q", "vhost": "/", "arguments": deep }] }),
        json!({ "users": [{ "name": "ann" }, { "name": "bob", "password": 123_456 }] }),
        json!({ "users": [{ "name": "ann", "limits": { "max-queues": 1 } }] }),
        json!({ "permissions": [{ "user": "ann", "vhost": "/", "configure": "", "write": "(", "read": "" }] }),
    ];
    let nested = read(&b"[".repeat(100_000), None);
    let errors = files.iter().map(|file| read(file.to_string().as_bytes(), None)).chain([nested]);
    expect![[r"
        not_json: the definitions must be a JSON object
        queues: expected a list
        queues[0]: expected an object
        queues[0] (name 'q'): it names no vhost; import the definitions of one virtual host into one virtual host
        queues[0] (name 'q', vhost '/'): durable: expected true or false
        queues[0] (name 'q', vhost '/'): arguments: nested more than 64 deep
        users[1] (name 'bob'): password: expected a string
        users[0] (name 'ann'): Validation failed: 'max-queues' is neither max-connections nor max-channels
        permissions[0] (user 'ann', vhost '/'): Validation failed: write should be regular expression but is invalid: Parsing error at position 1: Opening parenthesis without closing parenthesis
        not_json: recursion limit exceeded at line 1 column 128"]].assert_eq(&errors.collect_vec().join("\n"));
}
