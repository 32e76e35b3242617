//! The queues of a run. Their names are random, and only queues that this run has declared are deleted.

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use warren_proto::amqp091::protocol::{AMQPClass, queue};
use warren_proto::amqp091::types::{AMQPValue, FieldTable, ShortString};

use super::connection::Connection;
use super::interrupt::{interrupted, unless_stopped};
use super::load::Load;
use super::nodes::Nodes;
use crate::process::StopRequests;

/// If the run is killed, the broker deletes its queues after this long without a consumer.
const EXPIRY_MS: i32 = 60 * 60 * 1000;

pub(super) struct Queues {
    prefix: String,
    declared: Vec<ShortString>,
}

impl Queues {
    pub(super) fn new() -> Self {
        Self { prefix: format!("warren-bench-{:016x}", rand::random::<u64>()), declared: Vec::new() }
    }

    pub(super) fn names(&self) -> &[ShortString] {
        &self.declared
    }

    /// Declares the queues on the nodes in rotation, which spreads their leaders. A request to stop does not interrupt
    /// a declare, because that could then take effect after the deletion.
    pub(super) async fn declare(&mut self, load: &Load, nodes: &Nodes, stop: &mut StopRequests) -> anyhow::Result<()> {
        let connecting = try_join_all((0..nodes.count()).map(|node| nodes.connect(node)));
        let mut connections = unless_stopped(stop, connecting).await?;
        while self.declared.len() < load.queues {
            let names = (self.declared.len()..load.queues).map(|index| format!("{}-{index}", self.prefix).into());
            let round = connections.iter_mut().zip(names).map(|(connection, name)| declare(connection, name, load));
            let mut failure = None;
            for outcome in join_all(round).await {
                match outcome {
                    Ok(name) => self.declared.push(name),
                    Err(error) => failure = Some(error),
                }
            }
            if let Some(error) = failure {
                return Err(error);
            }
            if stop.signal().now_or_never().is_some() {
                return Err(interrupted());
            }
        }
        unless_stopped(stop, try_join_all(connections.iter_mut().map(Connection::close))).await.map(drop)
    }

    /// Deletes the queues through the first node that works.
    pub(super) async fn delete(mut self, nodes: &Nodes, stop: &mut StopRequests) -> anyhow::Result<()> {
        let deleting = async {
            let mut outcome = Ok(());
            for node in 0..nodes.count() {
                if !self.declared.is_empty() {
                    outcome = self.delete_on(nodes, node).await;
                }
            }
            outcome
        };
        let outcome = unless_stopped(stop, deleting).await;
        outcome.with_context(|| format!("queues named {}-* are left, and expire in an hour", self.prefix))
    }

    async fn delete_on(&mut self, nodes: &Nodes, node: usize) -> anyhow::Result<()> {
        let mut connection = nodes.connect(node).await?;
        while let Some(name) = self.declared.last() {
            let delete = queue::Delete { queue: name.clone(), ..queue::Delete::default() };
            connection.call(&AMQPClass::Queue(queue::AMQPMethod::Delete(delete))).await?;
            self.declared.pop();
        }
        let _ = connection.close().await; // The queues are deleted, even if closing fails.
        Ok(())
    }
}

async fn declare(connection: &mut Connection, name: ShortString, load: &Load) -> anyhow::Result<ShortString> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(load.queue_type.as_str().into()));
    arguments.insert("x-expires".into(), AMQPValue::LongInt(EXPIRY_MS));
    let declare = queue::Declare { queue: name.clone(), durable: true, arguments, ..queue::Declare::default() };
    let declared = connection.call(&AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).await;
    declared.map(|()| name).with_context(|| format!("cannot declare a queue on {}", connection.node))
}
