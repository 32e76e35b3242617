//! Warren's promises, held against real processes. They share one test program so that it is linked once.
#![cfg(test)]

mod access;
mod alarms;
mod api;
mod bench;
mod blocked_dead_letters;
mod browsing;
mod catch_up;
mod cli;
mod clocks;
mod consumers;
mod damage;
mod definitions;
mod environment;
mod expiry_in_outages;
mod failover;
mod formats;
mod hand_off;
mod healing;
mod idle;
mod joining;
mod late_acks;
mod local;
mod message_permissions;
mod monitoring;
mod policies;
mod queue_lifecycle;
mod queue_recovery;
mod quorum;
mod reconnects;
mod replica_moves;
mod resending;
mod restores;
mod stalled_owners;
mod start_up;
mod temporary_queues;
mod tls;
mod topology;
mod transactions;
mod unloading;

use std::ops::Range;

fn all(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}
