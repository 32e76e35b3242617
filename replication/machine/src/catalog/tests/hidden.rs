//! Hidden queues: those of delayed exchanges, and those that are deleted but still hand off.

use crate::Table;
use crate::catalog::fixture::{CLIENT, bind, binding, delete_exchange, exchange, queue};
use crate::catalog::*;
use crate::queue::{DeadLetters, Settings};
use crate::routing::ExchangeKind;

/// The first id that [`Catalog::sample`] has not given out.
const NEW: QueueId = QueueId(4);

fn with_dead_letters(name: &str) -> QueueDeclaration {
    let settings = Settings { dead_letters: Some(DeadLetters::default()), ..Settings::default() };
    QueueDeclaration { settings: Box::new(settings), ..queue(name) }
}

fn is_draining(catalog: &Catalog) -> bool {
    let rebuilt = Catalog::from_records(catalog.records());
    [catalog, &rebuilt].iter().all(|catalog| catalog.queue_by_id(NEW).is_none() && !catalog.was_deleted(NEW))
}

#[test]
fn a_draining_queue_gives_up_its_name_and_takes_nothing_from_its_successor() {
    let mut catalog = Catalog::sample();
    let declare = || [Command::DeclareQueue(with_dead_letters("q4")), bind(binding("amq.fanout", "q4", ""))];
    catalog.given(declare());
    catalog.given([Command::DeleteQueue(NEW), Command::DeleteQueue(NEW)]);
    assert!(is_draining(&catalog));
    assert_eq!(catalog.reached("amq.fanout", &[""], Table::new) + &catalog.reached("", &["q4"], Table::new), "");
    catalog.given(declare());
    catalog.given([Command::ForgetQueue(NEW)]);
    assert!(catalog.was_deleted(NEW));
    assert_eq!(catalog.reached("amq.fanout", &[""], Table::new) + &catalog.reached("", &["q4"], Table::new), "q4q4");
}

#[test]
fn an_exclusive_queue_drains_after_its_connection_but_not_after_its_node() {
    let mut catalog = Catalog::sample();
    let declaration = QueueDeclaration { home: Home::Local(CLIENT), ..with_dead_letters("q4") };
    catalog.given([Command::DeclareQueue(declaration), Command::Disconnect(CLIENT), Command::Disconnect(CLIENT)]);
    assert!(is_draining(&catalog));
    catalog.given([Command::Abandon(CLIENT.origin)]);
    assert!(catalog.was_deleted(NEW));
}

#[test]
fn a_delayed_exchanges_queue_comes_and_goes_with_it_alone() {
    let mut catalog = Catalog::sample();
    let plain = exchange("q1", ExchangeKind::Topic);
    let delayed = Command::DeclareExchange(ExchangeRecord { delay: Some(queue("").home), ..plain.clone() });
    catalog.given([delayed.clone(), delayed, Command::DeleteQueue(NEW), Command::ForgetQueue(NEW)]);
    assert!(matches!(catalog.run(Command::DeclareExchange(plain)), Err(Refusal::Inequivalent(_))));
    assert_eq!(catalog.vhost(DEFAULT_VHOST).unwrap().delay_of("q1"), Some(NEW));
    catalog.given([delete_exchange("q1", false)]);
    assert!(is_draining(&catalog));
    let vhost = catalog.vhost(DEFAULT_VHOST).unwrap();
    assert_eq!((vhost.delay_of("q1"), vhost.queue_id("q1")), (None, Some(QueueId(1))));
}
