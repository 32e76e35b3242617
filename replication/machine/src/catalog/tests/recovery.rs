//! The forced recovery of a queue.

use crate::catalog::fixture::{CLIENT, bind, binding, exchange, queue};
use crate::catalog::*;
use crate::routing::ExchangeKind;
use crate::{NodeId, Table};

/// The first id that [`Catalog::sample`] has not given out.
const OLD: QueueId = QueueId(4);
const SURVIVOR: NodeId = NodeId(2);

fn three_nodes() -> Home {
    Home::Replicated(vec![NodeId(1), SURVIVOR, NodeId(3)])
}

fn recover(queue: QueueId, node: NodeId, has_survived: bool) -> Command {
    Command::RecoverQueue(RecoveryOrder { queue, node, has_survived })
}

#[test]
fn a_recovered_queue_keeps_its_name_and_bindings_under_a_new_id() {
    let mut catalog = Catalog::sample();
    let source = ExchangeRecord { auto_delete: true, ..exchange("events", ExchangeKind::Fanout) };
    let declaration = QueueDeclaration { home: three_nodes(), ..queue("q4") };
    catalog.given([Command::DeclareQueue(declaration), Command::DeclareExchange(source)]);
    catalog.given([bind(binding("events", "q4", "")), recover(OLD, SURVIVOR, true)]);

    let catalog = Catalog::from_records(catalog.records());
    let record = catalog.queue_named(DEFAULT_VHOST, "q4").unwrap();
    assert!(catalog.was_deleted(OLD) && catalog.latest_id(OLD) == record.id);
    assert_eq!(catalog.reached("events", &[""], Table::new), "q4");
    assert_eq!(record.nodes(), [SURVIVOR]);
    assert_eq!(record.initial_members_for(SURVIVOR), [], "the survivor would bootstrap an empty group");
}

#[test]
fn every_earlier_id_leads_to_the_latest_and_only_the_last_survivor_copies() {
    let mut catalog = Catalog::sample();
    let delayed = ExchangeRecord { delay: Some(three_nodes()), ..exchange("later", ExchangeKind::Topic) };
    catalog.given([Command::DeclareExchange(delayed), recover(OLD, SURVIVOR, true)]);
    catalog.given([recover(QueueId(5), NodeId(9), false)]);

    let latest = QueueId(6);
    assert_eq!(catalog.vhost(DEFAULT_VHOST).unwrap().delay_of("later"), Some(latest));
    assert_eq!(catalog.queue_by_id(latest).unwrap().initial_members_for(NodeId(9)), [NodeId(9)]);
    let expected = [OLD, QueueId(5)].map(|old| Recovery { old, new: latest, survivor: None });
    assert!(catalog.recoveries_into(latest).eq(expected));
}

#[test]
fn an_order_that_no_longer_fits_changes_nothing() {
    let mut catalog = Catalog::sample();
    catalog.given([Command::DeclareQueue(QueueDeclaration { home: three_nodes(), ..queue("q4") })]);
    catalog.given([Command::DeclareQueue(QueueDeclaration { home: Home::Local(CLIENT), ..queue("q5") })]);
    assert_eq!(catalog.run(recover(OLD, NodeId(9), true)), Ok(Done::Absent));
    assert_eq!(catalog.run(recover(QueueId(5), SURVIVOR, false)), Ok(Done::Absent));
    assert_eq!(catalog.run(recover(OLD, SURVIVOR, true)), Ok(Done::Queue { id: QueueId(6), created: true }));
    assert_eq!(catalog.run(recover(OLD, SURVIVOR, true)), Ok(Done::Absent));
}
