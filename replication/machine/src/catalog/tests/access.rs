//! Virtual hosts, users, permissions, limits and batches.

use crate::catalog::fixture::{CLIENT, bind, binding, exchange, owner, policy, queue, table, user, vhost};
use crate::catalog::*;
use crate::routing::ExchangeKind;
use crate::{NodeId, QueueId};

fn topic_permission(user: &str, write: &str, read: &str) -> TopicPermission {
    let [write, read] = [write, read].map(|source| TopicPermission::pattern(source, user, DEFAULT_VHOST).unwrap());
    TopicPermission { user: user.into(), vhost: DEFAULT_VHOST.into(), exchange: "amq.topic".into(), write, read }
}

fn grants(name: &str) -> [Command; 3] {
    [
        Command::PutUser(user(name)),
        Command::PutPermission(Permission::full(name, DEFAULT_VHOST)),
        Command::PutTopicPermission(topic_permission(name, "", "")),
    ]
}

#[test]
fn a_cluster_gets_one_first_user_and_a_deleted_one_never_comes_back() {
    let mut catalog = Catalog::sample();
    catalog.given(["guest", "other"].map(user).map(Command::FirstUser));
    assert_eq!(catalog.users().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["guest"]);
    assert_eq!(catalog.vhost("/").unwrap().permission("guest"), Some(&Permission::full("guest", "/")));

    catalog.given([Command::DeleteUser("guest".into()), Command::DeleteVhost("/".into())]);
    let mut catalog = Catalog::from_records(catalog.records());
    catalog.given([Command::NodeStarted(owner(2, 1, 0).origin), Command::FirstUser(user("guest"))]);
    assert_eq!((catalog.users().count(), catalog.vhosts().count()), (0, 0));
}

#[test]
fn a_deleted_vhost_takes_everything_with_it_and_its_successor_is_another() {
    let mut catalog = Catalog::sample();
    let delayed = ExchangeRecord { delay: Some(queue("").home), ..exchange("later", ExchangeKind::Fanout) };
    catalog.given(grants("ann"));
    catalog.given([
        Command::PutPolicy(policy("p", "", &[("dead-letter-exchange", "x".into())])),
        Command::DeclareQueue(QueueDeclaration { home: Home::Local(CLIENT), ..queue("q4") }),
        Command::DeclareExchange(delayed),
        bind(binding("later", "q1", "")),
        Command::DeleteQueue(QueueId(2)),
    ]);
    let first = catalog.vhost("/").unwrap().record().since;
    catalog.given([Command::PutVhost(VhostUpdate { protected: Some(true), ..vhost("/") })]);
    assert_eq!(catalog.run(Command::DeleteVhost("/".into())), Err(Refusal::ProtectedVhost));
    catalog.given([Command::PutVhost(VhostUpdate { protected: Some(false), ..vhost("/") })]);
    assert_eq!(catalog.vhost("/").unwrap().record().since, first);

    assert_eq!(catalog.run(Command::DeleteVhost("/".into())), Ok(Done::Applied));
    assert!((1..=5).all(|id| catalog.was_deleted(QueueId(id))) && !catalog.has_local_queues(NodeId(1)));
    assert_eq!(catalog.run(Command::DeleteVhost("/".into())), Ok(Done::Absent));
    assert_eq!(catalog.run(Command::PutVhost(vhost("/"))), Ok(Done::Created));
    let successor = catalog.vhost("/").unwrap();
    assert!(successor.record().since > first && successor.contents().all(|it| matches!(it, Record::Exchange(_))));
    assert_eq!(successor.exchanges().count(), 7);
}

#[test]
fn permissions_need_their_user_and_go_with_them() {
    let mut catalog = Catalog::sample();
    let [create, permit, narrow] = grants("ann");
    assert_eq!(catalog.run(permit.clone()), Err(Refusal::NoUser("ann".into())));
    catalog.given([create.clone(), permit, narrow, Command::DeleteUser("ann".into()), create]);
    let vhost = catalog.vhost("/").unwrap();
    assert_eq!((vhost.permissions().count(), vhost.topic_permissions().count()), (0, 0));
}

#[test]
fn an_empty_pattern_grants_nothing_and_a_topic_pattern_knows_its_user() {
    let permission = Permission { write: Pattern::new("").unwrap(), ..Permission::full("ann", "/") };
    assert!(permission.allows(Right::Read, "q") && !permission.allows(Right::Write, "q"));
    let topics = topic_permission("ann", r"^{username}\.", "");
    assert!(topics.allows(Right::Write, b"ann.paid") && !topics.allows(Right::Write, b"bob.paid"));
    assert!(!topics.allows(Right::Read, b"ann.paid"));
}

#[test]
fn the_revision_moves_with_access_and_with_nothing_else() {
    let mut catalog = Catalog::sample();
    let mut moves = |command| {
        let before = catalog.revision();
        catalog.given([command]);
        catalog.revision() > before
    };
    let limit = Command::SetLimit { holder: LimitScope::User("ann".into()), limit: Limit::Channels, value: Some(1) };
    for command in
        grants("ann").into_iter().chain([limit, Command::PutVhost(vhost("v")), Command::DeleteVhost("v".into())])
    {
        assert!(moves(command.clone()), "{command:?}");
        assert!(!moves(command.clone()), "{command:?} again");
    }
    assert!(!moves(Command::DeclareQueue(queue("q4"))) && !moves(Command::PutPolicy(policy("p", "", &[]))));
}

#[test]
fn a_change_to_a_user_keeps_what_it_leaves_out_and_no_debug_output_has_the_hash() {
    let mut catalog = Catalog::sample();
    let password = Some(PasswordHash { algorithm: "any".into(), hash: vec![211; 8] });
    let create = Command::PutUser(UserUpdate { password: Some(password.clone()), ..user("ann") });
    catalog.given([create.clone(), Command::PutUser(UserUpdate { tags: Some(vec!["a".into()]), ..user("ann") })]);
    assert_eq!(catalog.user("ann").unwrap().password, password);
    assert!(!format!("{create:?} {catalog:?}").contains("211"));
}

#[test]
fn a_full_vhost_refuses_only_new_queues() {
    let mut catalog = Catalog::sample();
    let limit =
        |value| Command::SetLimit { holder: LimitScope::Vhost("/".into()), limit: Limit::Queues, value: Some(value) };
    catalog.given([limit(3), Command::DeclareQueue(queue("q1"))]);
    assert_eq!(
        catalog.run(Command::DeclareQueue(queue("q4"))),
        Err(Refusal::QueueLimit { queue: "q4".into(), max: 3 })
    );
    catalog.given([limit(-1), Command::DeclareQueue(queue("q4"))]);
}

#[test]
fn a_default_type_is_for_new_queues_that_last_and_name_none() {
    let mut catalog = Catalog::sample();
    catalog.given([Command::PutVhost(VhostUpdate { default_queue_type: Some(QueueType::Quorum), ..vhost("/") })]);
    let cases = [
        (queue("new"), QueueType::Quorum),
        (queue("q1"), QueueType::Classic),
        (
            QueueDeclaration { arguments: table(&[(QUEUE_TYPE, "classic".into())]), ..queue("named") },
            QueueType::Classic,
        ),
        (QueueDeclaration { durable: false, ..queue("transient") }, QueueType::Classic),
        (QueueDeclaration { home: Home::Local(CLIENT), ..queue("exclusive") }, QueueType::Classic),
    ];
    for (declaration, expected) in cases {
        catalog.given([declaration.clone(), declaration.clone()].map(Command::DeclareQueue));
        assert_eq!(catalog.queue_named("/", &declaration.name).unwrap().queue_type(), expected, "{}", declaration.name);
    }
}

#[test]
fn a_batch_is_carried_out_whole_or_not_at_all() {
    let mut catalog = Catalog::sample();
    let before = catalog.records().collect::<Vec<_>>();
    let good =
        vec![Command::PutUser(user("ann")), Command::DeclareQueue(queue("q4")), bind(binding("amq.topic", "q4", ""))];
    let bad = [&good[..], &[bind(binding("amq.topic", "q5", ""))]].concat();
    let mut changes = Vec::new();
    let refusal = Box::new(Refusal::NotFound(Resource::Queue("q5".into())));
    assert_eq!(catalog.apply(Command::Batch(bad), &mut changes), Err(Refusal::InBatch { index: 3, refusal }));
    assert_eq!((catalog.records().collect::<Vec<_>>(), changes), (before, Vec::new()));

    catalog.given([Command::Batch(good.clone())]);
    assert_eq!(catalog.reached("amq.topic", &[""], crate::Table::new), "q4");
    assert_eq!(catalog.preview(&Command::Batch(good)), Some(Ok(Done::Applied)));
}

#[test]
fn only_giving_up_on_a_node_counts_as_abandoning_its_queues() {
    let mut catalog = Catalog::sample();
    let exclusive = |name| Command::DeclareQueue(QueueDeclaration { home: Home::Local(CLIENT), ..queue(name) });
    catalog.given([
        exclusive("q4"),
        Command::NodeTimedOut(CLIENT.origin),
        exclusive("q5"),
        Command::DeleteQueue(QueueId(5)),
    ]);
    assert_eq!([4, 5].map(|id| catalog.was_abandoned(owner(1, 1, 1), QueueId(id))), [true, false]);
}
