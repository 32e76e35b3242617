//! Checks Warren's promises against real processes. All tests share one program, so that it is linked once.
//!
//! Each file has one topic, which its first line names, and builds on the harness in `cluster-tests/src`.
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
mod events;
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
mod one_step;
mod policies;
mod queue_lifecycle;
mod queue_recovery;
mod quorum;
mod quorum_defaults;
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
