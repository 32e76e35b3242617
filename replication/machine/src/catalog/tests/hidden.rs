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
    catalog.given([Command::NodeTimedOut(CLIENT.origin)]);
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

#[test]
fn a_delayed_exchange_counts_towards_the_limit_on_queues_from_version_2_on() {
    let delay = Some(queue("").home);
    let delayed =
        |name| Command::DeclareExchange(ExchangeRecord { delay: delay.clone(), ..exchange(name, ExchangeKind::Topic) });
    let mut catalog = Catalog::sample();
    let limit =
        Command::SetLimit { holder: LimitScope::Vhost(DEFAULT_VHOST.into()), limit: Limit::Queues, value: Some(4) };
    catalog.given([limit, delayed("a")]);
    catalog.clone().given([delayed("b"), Command::DeclareQueue(queue("q4")), delayed("c")]);

    catalog.raise_version(crate::Version::V2, &mut Vec::new());
    assert_eq!(catalog.run(delayed("b")), Err(Refusal::DelayedExchangeLimit { exchange: "b".into(), max: 4 }));
    assert_eq!(
        catalog.run(Command::DeclareQueue(queue("q4"))),
        Err(Refusal::QueueLimit { queue: "q4".into(), max: 4 })
    );
    catalog.given([delayed("a"), Command::DeclareExchange(exchange("plain", ExchangeKind::Topic))]);
    catalog.given([delete_exchange("a", false), Command::DeclareQueue(queue("q4"))]);
}
