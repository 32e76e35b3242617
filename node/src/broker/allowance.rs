//! A bound on the memory that the transactions of one client take between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Error;

/// One transaction's share of a total. Dropping it gives the share back.
pub(super) struct Allowance {
    total_bytes: Arc<AtomicUsize>,
    total_bytes_max: usize,
    own_bytes: usize,
}

impl Allowance {
    pub(super) fn new(total_bytes: Arc<AtomicUsize>, total_bytes_max: usize) -> Self {
        Self { total_bytes, total_bytes_max, own_bytes: 0 }
    }

    pub(super) fn take(&mut self, bytes: usize) -> Result<(), Error> {
        let max = self.total_bytes_max;
        let grow = |total| Some(total + bytes).filter(|&total| total <= max);
        self.total_bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow)
            .or(Err(Error::TransactionTooLarge { max }))?;
        self.own_bytes += bytes;
        Ok(())
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.own_bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transactions_share_one_bound_and_free_their_part_when_they_end() {
        let total = Arc::<AtomicUsize>::default();
        let [mut first, mut second] = [(); 2].map(|()| Allowance::new(total.clone(), 10));
        assert!(first.take(6).is_ok());
        assert!(second.take(5).is_err());
        drop(first);
        assert!(second.take(10).is_ok());
    }
}
