//! Bounds on the memory that transactions take: those of one client between them, and those of a whole node.
//!
//! A publish beyond a bound is refused. It cannot wait for other transactions to commit, since those may be waiting
//! too.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::broker::{Client, Error, FREE_BYTES};

/// The uncommitted messages of one client may take this much, plus the largest body.
const UNCOMMITTED_BYTES_MAX: usize = 32 << 20;

/// How much some transactions hold together, and how much they may.
#[derive(Clone)]
struct Total {
    bytes: Arc<AtomicUsize>,
    bytes_max: usize,
}

/// One transaction's share of the totals. Dropping it gives the share back.
pub(super) struct TxLimit {
    of_client: Total,
    of_node: Total,
    own_bytes: usize,
}

impl TxLimit {
    /// For a new transaction of this client.
    pub(super) fn for_client(client: &Client) -> Self {
        let bytes_max = UNCOMMITTED_BYTES_MAX + client.broker().limits().body_bytes_max;
        let node = client.broker().capacity();
        Self::new(
            Total { bytes: client.uncommitted_bytes().clone(), bytes_max },
            Total { bytes: node.uncommitted_bytes.clone(), bytes_max: node.budget_bytes.max(bytes_max) },
        )
    }

    fn new(of_client: Total, of_node: Total) -> Self {
        Self { of_client, of_node, own_bytes: 0 }
    }

    /// After an error the transaction must be dropped. A client that holds little is not refused because of others.
    pub(super) fn take(&mut self, bytes: usize) -> Result<(), Error> {
        self.own_bytes += bytes;
        let of_client = self.of_client.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let of_node = self.of_node.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if of_client > self.of_client.bytes_max {
            Err(Error::TransactionTooLarge { max: self.of_client.bytes_max })
        } else if of_node > self.of_node.bytes_max && of_client > FREE_BYTES {
            Err(Error::TooMuchUncommitted { max: self.of_node.bytes_max })
        } else {
            Ok(())
        }
    }
}

impl Drop for TxLimit {
    fn drop(&mut self) {
        for total in [&self.of_client, &self.of_node] {
            total.bytes.fetch_sub(self.own_bytes, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn total(bytes_max: usize) -> Total {
        Total { bytes: Arc::default(), bytes_max }
    }

    #[test]
    fn a_clients_transactions_share_one_bound_and_free_their_part_when_they_end() {
        let client = total(10);
        let node = total(100);
        let begin = || TxLimit::new(client.clone(), node.clone());
        let mut first = begin();
        assert!(first.take(6).is_ok());
        assert!(matches!(begin().take(5), Err(Error::TransactionTooLarge { max: 10 })));
        drop(first);
        assert!(begin().take(10).is_ok());
    }

    #[test]
    fn a_node_that_is_full_of_transactions_takes_only_small_ones() {
        let node = total(2 * MIB);
        let begin = || TxLimit::new(total(2 * MIB), node.clone());
        let mut first = begin();
        assert!(first.take(2 * MIB).is_ok());
        assert!(matches!(begin().take(MIB), Err(Error::TooMuchUncommitted { .. })));
        assert!(begin().take(FREE_BYTES).is_ok());
        drop(first);
        assert!(begin().take(2 * MIB).is_ok());
    }
}
