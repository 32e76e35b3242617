//! The checkers. They share no code with the product, and a complaint begins with the promise that it is about.

pub(crate) mod availability;
pub(crate) mod body;
mod history;
mod replicas;

pub(crate) use history::{ConnectionId, History};
pub(crate) use replicas::{Replicas, all_are_replicated, all_are_unloaded, disks_are_free};
