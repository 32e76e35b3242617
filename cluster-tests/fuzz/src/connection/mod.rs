//! Fuzzes a whole connection to a real broker, while a second, well-behaved client (the bystander) stays connected.
//!
//! Whatever the fuzzed client does, the node must send well-formed frames in order, serve the bystander, and keep
//! nothing of the client afterwards. A client that follows the protocol must also get every reply and confirm, and lose
//! no message.
//!
//! `script` chooses what the client does. `client` and `channel` send that to the `node`, check what comes back, and
//! keep the `model` of one queue up to date.

mod channel;
mod client;
mod model;
mod node;
mod script;

use std::cell::Cell;

use warren_machine::catalog::{Command, Permission, VhostUpdate};
use warren_proto::amqp091::MethodId;
use warren_raft::GroupId;
use warrenmq::broker::GUEST;
use warrenmq::observe::{ClientCounts, CountScope};

use self::client::Client;
use self::model::QueueModel;
use self::node::Node;
use self::script::{Script, VHOST};
use crate::choices::{Choices, Choose};
use crate::generate::{self, Request, long, method, short};

const STEPS_MAX: usize = 200;
const LARGE_BUFFER_BYTES: usize = 1 << 20;
const BYSTANDERS_QUEUE: &str = "the queue of the bystander";

thread_local! {
    /// One node serves many checks, each in a new virtual host.
    static NODE: Cell<Option<Node>> = const { Cell::new(None) };
}

/// Runs and checks one connection.
pub fn check(choices: &mut Choices<'_>) {
    let mut owned_node = NODE.take().unwrap_or_else(Node::start);
    let node = &mut owned_node;
    let model = &mut QueueModel::default();
    let vhost = VhostUpdate { name: VHOST.to_owned(), tracing: Some(choices.one_in(8)), ..VhostUpdate::default() };
    let permission = Permission::full(GUEST, VHOST);
    change(node, Command::Batch(vec![Command::PutVhost(vhost), Command::PutPermission(permission)]));
    let mut bystander = Client::connect(node, LARGE_BUFFER_BYTES);
    set_up_bystander(&mut Script { client: &mut bystander, node, model });

    let mut client = Client::connect(node, choices.pick(&[LARGE_BUFFER_BYTES, LARGE_BUFFER_BYTES, 1000]));
    run_client(&mut Script { client: &mut client, node, model }, choices);
    client.disconnect(node);

    assert_only_the_bystander_is_left(node);
    check_queue_contents(&mut Script { client: &mut bystander, node, model });
    bystander.disconnect(node);
    change(node, Command::DeleteVhost(VHOST.to_owned()));
    node.executor.wait_for("the deletion of all queues", |test_node| test_node.stored_groups() == [GroupId::ROOT]);
    NODE.set(Some(owned_node));
}

fn change(node: &mut Node, command: Command) {
    let cluster = node.broker.cluster().clone();
    let outcome = node.executor.run("a change to the catalog", async move { cluster.change(command).await });
    outcome.expect("a node alone has a quorum").expect("the catalog agrees");
}

fn set_up_bystander(bystander: &mut Script<'_>) {
    let defaults = &mut Choices::new(&[]);
    bystander.handshake(defaults, false);
    assert!(bystander.open(1));
    for (queue, exclusive) in [(model::QUEUE, 0), (BYSTANDERS_QUEUE, 0b100)] {
        let declare = method(50, 10, &[&[0, 0], &short(queue), &[exclusive], &long(&[])]);
        bystander.client.send_method(1, &declare, Some(MethodId(50, 11)));
    }
    bystander.select_confirms(1);
    for _ in 0..3 {
        bystander.publish_tracked(defaults, 1);
    }
    bystander.await_replies();
}

fn run_client(script: &mut Script<'_>, choices: &mut Choices<'_>) {
    let may_break_protocol = choices.one_in(3);
    let closes_cleanly = !choices.one_in(3);
    script.handshake(choices, may_break_protocol);
    for Request { payload, reply } in generate::topology(choices) {
        if script.open(1) {
            script.client.send_method(1, &payload, reply);
            script.await_replies();
        }
    }
    for _ in 0..STEPS_MAX {
        if script.client.is_closed || choices.is_spent() {
            break;
        }
        script.step(choices, may_break_protocol);
    }
    if closes_cleanly && !script.client.is_closed {
        script.close();
    }
    script.client.exchange(usize::MAX, script.model);
}

fn assert_only_the_bystander_is_left(node: &mut Node) {
    let observer = node.broker.observer().clone();
    let client_counts =
        node.executor.run("the client counts", async move { observer.client_counts(CountScope::All).await.found });
    assert_eq!(client_counts, ClientCounts { connections: 1, channels: 1, consumers: 0 });
    let catalog = node.broker.cluster().last_known_catalog();
    let exclusive = catalog.queues().filter(|queue| queue.home.owner().is_some() && !queue.draining);
    assert_eq!(exclusive.map(|queue| &queue.name).collect::<Vec<_>>(), [BYSTANDERS_QUEUE]);
}

fn check_queue_contents(bystander: &mut Script<'_>) {
    let publish = method(60, 40, &[&[0, 0, 0], &short(BYSTANDERS_QUEUE), &[0]]);
    bystander.publish(&mut Choices::new(&[]), 1, [&publish, &[0, 0], &[model::FILLER]], None);
    assert!(fetch(bystander, BYSTANDERS_QUEUE), "the bystander gets its own message");
    while !bystander.model.is_disabled && fetch(bystander, model::QUEUE) {}
    for (_, tracked) in std::mem::take(&mut bystander.channel(1).delivered) {
        bystander.model.found_at_end(tracked);
    }
    bystander.model.assert_nothing_is_lost();
    bystander.close();
}

/// Gets one message. Returns whether the queue had one.
fn fetch(bystander: &mut Script<'_>, queue: &str) -> bool {
    let before = bystander.channel(1).unanswered.len();
    bystander.get(1, queue);
    bystander.await_replies();
    bystander.channel(1).unanswered.len() > before
}
