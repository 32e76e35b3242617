//! The checkers. They share no code with the product, and a failure's text begins with the promise that was broken.
//!
//! `history` checks what clients see, as they see it, and recognises messages by their `body`. `replicas` looks inside
//! the nodes, and `availability` checks that queues keep serving during faults.

pub(crate) mod availability;
pub(crate) mod body;
mod history;
mod replicas;

pub(crate) use history::{ConnectionId, History};
pub(crate) use replicas::{Replicas, all_are_replicated, all_are_unloaded, disks_are_free};
