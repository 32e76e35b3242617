//! The fields of a queue that each take a further request to some node. A list has only those that `columns` names.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use itertools::Itertools;
use serde_json::{Map, Value, json};
use tokio::time::timeout;
use warren_machine::QueueId;
use warren_machine::catalog::QueueRecord;
use warren_replication::RpcAnswers;

use super::consumers::{self, ConsumerRow};
use crate::broker::{Envelope, Query};
use crate::http::listing::Row;
use crate::http::{Call, Failure};
use crate::json::to_json;
use crate::observe::QueueState;

pub(super) const HEAD_TIMESTAMP: &str = "head_message_timestamp";
const OWNER: &str = "owner_pid_details";
const CONSUMERS: &str = "consumer_details";
const ACTIVE_TAG: &str = "single_active_consumer_tag";
const EXCLUSIVE_TAG: &str = "exclusive_consumer_tag";

const QUEUES_AT_ONCE: usize = 32;
/// A queue without a leader must not hold up the other fields.
const HEAD_WAIT_MAX: Duration = Duration::from_secs(2);

type Details = Map<String, Value>;

pub(super) async fn of_all(
    request: &Call,
    queues: Vec<(&QueueRecord, Option<&QueueState>)>,
    is_wanted: impl Fn(&str) -> bool + Sync,
) -> Result<RpcAnswers<HashMap<QueueId, Details>>, Failure> {
    let mut all = RpcAnswers { found: HashMap::new(), missing: Vec::new() };
    if [HEAD_TIMESTAMP, OWNER, CONSUMERS, ACTIVE_TAG, EXCLUSIVE_TAG].into_iter().any(&is_wanted) {
        for some in queues.chunks(QUEUES_AT_ONCE) {
            let details = try_join_all(some.iter().map(|&(record, state)| of_one(request, record, state, &is_wanted)));
            for ((record, _), RpcAnswers { found, missing }) in some.iter().zip(details.await?) {
                all.found.insert(record.id, found);
                all.missing = either(all.missing, missing);
            }
        }
    }
    Ok(all)
}

/// The nodes that are missing from either of two answers.
pub(super) fn either(one: Vec<String>, other: Vec<String>) -> Vec<String> {
    one.into_iter().chain(other).sorted().dedup().collect()
}

pub(super) async fn of_one(
    request: &Call,
    record: &QueueRecord,
    state: Option<&QueueState>,
    is_wanted: &(impl Fn(&str) -> bool + Sync),
) -> Result<RpcAnswers<Details>, Failure> {
    let mut details = Details::new();
    let mut missing = Vec::new();
    if [CONSUMERS, ACTIVE_TAG, EXCLUSIVE_TAG].into_iter().any(is_wanted) {
        let consumers;
        RpcAnswers { found: consumers, missing } = consumers::of_queue(request, record.id).await?;
        let tag_of = |is_it: fn(&ConsumerRow) -> bool| json!(consumers.iter().find(|it| is_it(it)).map(Row::name));
        details.insert(ACTIVE_TAG.to_owned(), tag_of(ConsumerRow::is_single_active));
        details.insert(EXCLUSIVE_TAG.to_owned(), tag_of(ConsumerRow::is_exclusive));
        details.insert(CONSUMERS.to_owned(), consumers.iter().map(ConsumerRow::render).collect());
    }
    if let Some(owner) = record.home.owner().filter(|_| is_wanted(OWNER))
        && let Some((name, peer)) = request.broker().observer().connection_of(owner).await
    {
        details.insert(OWNER.to_owned(), json!({ "name": name, "peer_host": peer.ip(), "peer_port": peer.port() }));
    }
    if is_wanted(HEAD_TIMESTAMP) {
        let has_head = state.is_some_and(|state| state.leader.is_some() && state.stats.ready.messages > 0);
        let timestamp = if has_head { head_timestamp(request, record).await } else { None };
        details.insert(HEAD_TIMESTAMP.to_owned(), timestamp.into());
    }
    Ok(RpcAnswers { found: details, missing })
}

/// The `timestamp` property of the first ready message.
async fn head_timestamp(request: &Call, record: &QueueRecord) -> Option<Value> {
    let queue = request.broker().cluster().queue(record);
    let query = Query { count: 1, body_bytes_max: Some(0), ..Query::default() };
    let page = timeout(HEAD_WAIT_MAX, queue.browse(query)).await.ok()?.ok()?;
    let (head, _) = Envelope::from_preview(page.previews.first()?).ok()?;
    head.property_table().ok()?.get("timestamp").map(to_json)
}
