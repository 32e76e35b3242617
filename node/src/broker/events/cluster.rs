//! The events that no user causes.

use tokio::sync::broadcast::error::RecvError;
use warren_replication::Alarm;

use super::{BrokerEvent, SYSTEM_USER};
use crate::broker::Broker;

impl Broker {
    /// Announces this node's alarms, and the queues under its lead that expire or lose their last consumer. It never
    /// returns.
    pub async fn announce_forever(self) {
        tokio::join!(self.announce_alarms(), self.announce_ended_queues());
    }

    async fn announce_alarms(&self) {
        let mut alarms = self.alarm.clone();
        let mut announced = None;
        loop {
            let current = *alarms.borrow_and_update();
            if current != announced {
                let ended = announced.map(|alarm| ("alarm.cleared", alarm));
                for (key, alarm) in ended.into_iter().chain(current.map(|alarm| ("alarm.set", alarm))) {
                    let source = if alarm == Alarm::Disk { "disk" } else { "memory" };
                    let event = BrokerEvent::new(key).with("source", source).with("node", self.observer.node_name());
                    // An alarm has a log line of its own.
                    self.announce(SYSTEM_USER, event.routine());
                }
                announced = current;
            }
            if alarms.changed().await.is_err() {
                return;
            }
        }
    }

    async fn announce_ended_queues(&self) {
        let mut ended = self.cluster.ended_queues();
        loop {
            match ended.recv().await {
                Ok(queue) => self.announce(SYSTEM_USER, BrokerEvent::queue_deleted(&queue)),
                Err(RecvError::Lagged(count)) => tracing::info!(count, "further queues have been deleted"),
                Err(RecvError::Closed) => return,
            }
        }
    }
}
