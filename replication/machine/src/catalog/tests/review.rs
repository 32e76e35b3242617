//! Policies that cost too much to apply in one entry.

use crate::catalog::fixture::{delete_policy, exchange, policy, queue, vhost};
use crate::catalog::*;
use crate::routing::ExchangeKind;
use crate::{Table, Version};

const NAMES: usize = 40;

/// It could take very many steps, though it takes few for these names.
const COSTLY: &str = "^(?:q|x|z(?:.?){400}b)";

fn costly(name: &str) -> Command {
    Command::PutPolicy(policy(name, COSTLY, &[(ALTERNATE_EXCHANGE, "amq.fanout".into())]))
}

fn declarations() -> impl Iterator<Item = Command> {
    (0..NAMES).flat_map(|number| {
        let exchange = exchange(&format!("x-{number}"), ExchangeKind::Direct);
        [Command::DeclareQueue(queue(&format!("q-{number}"))), Command::DeclareExchange(exchange)]
    })
}

fn latest() -> Catalog {
    let mut catalog = Catalog::default();
    catalog.raise_version(Version::LATEST, &mut Vec::new());
    catalog.given([Command::PutVhost(vhost(DEFAULT_VHOST))]);
    catalog
}

/// How many queues and exchanges are under a policy.
fn count_with_policy(catalog: &Catalog) -> usize {
    let vhost = catalog.vhost(DEFAULT_VHOST).unwrap();
    let exchanges = vhost.exchanges().filter(|it| vhost.alternate_of(&it.name).is_some());
    exchanges.count() + catalog.queues().filter(|queue| queue.effective_policy.policy.is_some()).count()
}

/// Checks that no entry updates more names than its budget allows, and that a restarted replica does the same.
fn finish_review(catalog: &mut Catalog) {
    let names_max = 2_500_000 / Pattern::new(COSTLY).unwrap().cost().steps + 1;
    assert!(catalog.is_under_review(DEFAULT_VHOST));
    while let Some(vhost) = catalog.next_review("").map(str::to_owned) {
        let before = catalog.clone();
        let mut restarted = Catalog::from_records(catalog.records());
        for replica in [&mut *catalog, &mut restarted] {
            replica.given([Command::ContinueReview(vhost.clone())]);
        }
        assert!(catalog.records().eq(restarted.records()) && !catalog.records().eq(before.records()));
        if before.vhost(DEFAULT_VHOST).unwrap().policy_cost().steps > 0 {
            assert!(count_with_policy(catalog).abs_diff(count_with_policy(&before)) as u64 <= names_max);
        }
    }
}

#[test]
fn a_costly_policy_is_applied_in_several_entries() {
    let mut catalog = latest();
    catalog.given(declarations());
    let mut budget = Budget::default();
    catalog.apply_within(&mut budget, costly("p"), &mut Vec::new()).unwrap();
    assert_eq!(budget.take_postponed(), [DEFAULT_VHOST]);
    assert!((1..NAMES).contains(&count_with_policy(&catalog)));
    finish_review(&mut catalog);
    assert_eq!(count_with_policy(&catalog), 2 * NAMES);

    catalog.given([delete_policy("p")]);
    finish_review(&mut catalog);
    assert_eq!(count_with_policy(&catalog), 0);
}

#[test]
fn names_that_an_entry_has_no_budget_for_get_their_policies_later() {
    let mut catalog = latest();
    catalog.given([costly("p"), Command::Batch(declarations().collect())]);
    assert!((1..NAMES).contains(&count_with_policy(&catalog)));
    finish_review(&mut catalog);
    assert_eq!(count_with_policy(&catalog), 2 * NAMES);
}

#[test]
fn a_change_during_a_review_reaches_the_names_that_it_has_passed() {
    let mut catalog = latest();
    catalog.given(declarations().chain([costly("p"), Command::ContinueReview(DEFAULT_VHOST.into())]));
    catalog.given([Command::PutPolicy(Policy { priority: 1, ..policy("first", "0$", &[]) })]);
    finish_review(&mut catalog);
    let vhost = catalog.vhost(DEFAULT_VHOST).unwrap();
    assert!(
        catalog
            .queues()
            .all(|queue| *queue.effective_policy == vhost.effective_policy_for_queue(&queue.name, &Table::new()))
    );
    assert_eq!([vhost.alternate_of("x-0"), vhost.alternate_of("x-1")], [None, Some("amq.fanout")]);
}

#[test]
fn reviews_take_turns_and_end_with_their_virtual_host() {
    let mut catalog = latest();
    catalog.given([Command::PutVhost(vhost("other"))]);
    let elsewhere = |name: String| Command::DeclareQueue(QueueDeclaration { vhost: "other".into(), ..queue(&name) });
    catalog.given(declarations().chain((0..NAMES).map(|number| elsewhere(number.to_string()))));
    catalog.given([costly("p"), Command::PutPolicy(Policy { vhost: "other".into(), ..policy("p", COSTLY, &[]) })]);
    assert_eq!(["/", "other"].map(|last| catalog.next_review(last)), [Some("other"), Some("/")]);
    catalog.given([Command::DeleteVhost("other".into())]);
    assert_eq!(catalog.next_review("/"), Some("/"));
}

#[test]
fn the_policies_of_a_virtual_host_are_bounded_together() {
    let mut catalog = latest();
    let refused = (0..100).map(|number| catalog.run(costly(&number.to_string()))).position(|it| it.is_err());
    assert_eq!(refused, Some(usize::try_from(4_000_000 / Pattern::new(COSTLY).unwrap().cost().steps).unwrap()));
    assert_eq!(catalog.run(costly("more")), Err(Refusal::PoliciesTooCostly));
    catalog.given([Command::PutPolicy(policy("0", "^cheap", &[])), costly("more")]);
}

#[test]
fn version_1_applies_any_policies_at_once() {
    let mut catalog = Catalog::sample();
    catalog.given(declarations().chain((0..40).map(|number| costly(&number.to_string()))));
    assert_eq!((catalog.next_review(""), count_with_policy(&catalog)), (None, 2 * NAMES + 3));
}
