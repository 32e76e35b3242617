//! A connection from its handshake on, to a real broker. Its client does what the dice say, while a bystander waits.
//!
//! Whatever the client does, the node sends well-formed frames in their turn, serves the bystander, and keeps nothing of
//! the client. If that keeps to the protocol, it also gets every reply and confirm, and the `ledger` balances.

mod channel;
mod client;
mod ledger;
mod node;
mod script;

use std::cell::Cell;

use warren_machine::catalog::{Command, Permission, VhostUpdate};
use warren_proto::amqp091::MethodId;
use warren_raft::GroupId;
use warrenmq::broker::GUEST;
use warrenmq::observe::{ClientCounts, CountScope};

use self::client::Client;
use self::ledger::Ledger;
use self::node::Node;
use self::script::{Script, VHOST};
use crate::dice::{Choices, Throw};
use crate::speech::{self, Request, long, method, short};

const STEPS_MAX: usize = 200;
const ROOMY_BUFFER_BYTES: usize = 1 << 20;
const BYSTANDERS_QUEUE: &str = "the queue of the bystander";

thread_local! {
    /// A node lasts for many checks, each in a new virtual host.
    static NODE: Cell<Option<Node>> = const { Cell::new(None) };
}

/// Plays one connection.
pub fn check(dice: &mut Choices<'_>) {
    let mut kept = NODE.take().unwrap_or_else(Node::start);
    let (node, ledger) = (&mut kept, &mut Ledger::default());
    let vhost = VhostUpdate { name: VHOST.to_owned(), tracing: Some(dice.one_in(8)), ..VhostUpdate::default() };
    let permission = Permission::full(GUEST, VHOST);
    change(node, Command::Batch(vec![Command::PutVhost(vhost), Command::PutPermission(permission)]));
    let mut bystander = Client::connect(node, ROOMY_BUFFER_BYTES);
    set_the_scene(&mut Script { client: &mut bystander, node, ledger });

    let mut client = Client::connect(node, dice.pick(&[ROOMY_BUFFER_BYTES, ROOMY_BUFFER_BYTES, 1000]));
    play(&mut Script { client: &mut client, node, ledger }, dice);
    client.hang_up(node);

    assert_only_the_bystander_is_left(node);
    take_stock(&mut Script { client: &mut bystander, node, ledger });
    bystander.hang_up(node);
    change(node, Command::DeleteVhost(VHOST.to_owned()));
    node.machine.wait_for("the deletion of all queues", |rig| rig.stored_groups() == [GroupId::ROOT]);
    NODE.set(Some(kept));
}

fn change(node: &mut Node, command: Command) {
    let cluster = node.broker.cluster().clone();
    let outcome = node.machine.run("a change to the catalog", async move { cluster.change(command).await });
    outcome.expect("a node alone has a quorum").expect("the catalog agrees");
}

fn set_the_scene(bystander: &mut Script<'_>) {
    let plainly = &mut Choices::new(&[]);
    bystander.greet(plainly, false);
    assert!(bystander.open(1));
    for (queue, exclusive) in [(ledger::QUEUE, 0), (BYSTANDERS_QUEUE, 0b100)] {
        let declare = method(50, 10, &[&[0, 0], &short(queue), &[exclusive], &long(&[])]);
        bystander.client.ask(1, &declare, Some(MethodId(50, 11)));
    }
    bystander.select_confirms(1);
    (0..3).for_each(|_| bystander.deposit(plainly, 1));
    bystander.catch_up();
}

fn play(script: &mut Script<'_>, dice: &mut Choices<'_>) {
    let (may_err, is_polite) = (dice.one_in(3), !dice.one_in(3));
    script.greet(dice, may_err);
    for Request { payload, reply } in speech::topology(dice) {
        if script.open(1) {
            script.client.ask(1, &payload, reply);
            script.catch_up();
        }
    }
    for _ in 0..STEPS_MAX {
        if script.client.over || dice.is_spent() {
            break;
        }
        script.step(dice, may_err);
    }
    if is_polite && !script.client.over {
        script.close();
    }
    script.client.exchange(usize::MAX, script.ledger);
}

fn assert_only_the_bystander_is_left(node: &mut Node) {
    let observer = node.broker.observer().clone();
    let client_counts =
        node.machine.run("a census", async move { observer.client_counts(CountScope::All).await.found });
    assert_eq!(client_counts, ClientCounts { connections: 1, channels: 1, consumers: 0 });
    let catalog = node.broker.cluster().last_known_catalog();
    let exclusive = catalog.queues().filter(|queue| queue.home.owner().is_some() && !queue.draining);
    assert_eq!(exclusive.map(|queue| &queue.name).collect::<Vec<_>>(), [BYSTANDERS_QUEUE]);
}

fn take_stock(bystander: &mut Script<'_>) {
    let publish = method(60, 40, &[&[0, 0, 0], &short(BYSTANDERS_QUEUE), &[0]]);
    bystander.publish(&mut Choices::new(&[]), 1, [&publish, &[0, 0], &[ledger::FILLER]], None);
    assert!(fetch(bystander, BYSTANDERS_QUEUE), "the bystander gets its own message");
    while !bystander.ledger.void && fetch(bystander, ledger::QUEUE) {}
    for (_, deposit) in std::mem::take(&mut bystander.channel(1).delivered) {
        bystander.ledger.collect(deposit);
    }
    bystander.ledger.assert_nothing_is_lost();
    bystander.close();
}

/// Tells whether the queue had a message.
fn fetch(bystander: &mut Script<'_>, queue: &str) -> bool {
    let before = bystander.channel(1).unanswered.len();
    bystander.get(1, queue);
    bystander.catch_up();
    bystander.channel(1).unanswered.len() > before
}
