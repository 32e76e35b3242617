//! Warren's promises, held against real processes. They share one test program so that it is linked once.
#![cfg(test)]

mod access;
mod alarms;
mod api;
mod bench;
mod blocked_letters;
mod browsing;
mod catch_up;
mod cli;
mod clocks;
mod confinement;
mod consumers;
mod damage;
mod definitions;
mod failover;
mod formats;
mod hand_off;
mod healing;
mod idle;
mod joining;
mod late_acks;
mod lifecycle;
mod local;
mod moves;
mod observing;
mod outages;
mod policies;
mod quorum;
mod reconnects;
mod recovering;
mod resending;
mod restores;
mod stalls;
mod start_up;
mod surroundings;
mod temporary;
mod tls;
mod topology;
mod transactions;
mod unloading;

use std::ops::Range;

fn all(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}
