//! What a peer's pongs tell about a network that is only partly cut.
//!
//! Two nodes work together only if each can dial the other, since peer messages travel on their sender's link. And no
//! node relays for another, so a group serves the most clients when it is led by the replica that reaches the most
//! nodes.

use std::cmp::Ordering;

/// A peer has this many pongs in which to dial back.
const UNRETURNED_PONGS_MAX: u32 = 20;
/// A peer counts as better connected only after this many pongs, since nodes notice a failure at slightly different
/// times.
const AHEAD_PONGS_MIN: u32 = 15;

/// One peer's connectivity, for as long as the link lasts that the pongs come on.
#[derive(Default)]
pub(super) struct Connectivity {
    unreturned_pongs: u32,
    ahead_pongs: u32,
    is_behind: bool,
}

impl Connectivity {
    /// `comparison` compares the number of nodes that the peer reaches with the number that this node reaches.
    pub(super) fn on_pong(&mut self, has_dialled_back: bool, comparison: Ordering) {
        let streak = |pongs: u32, goes_on| if goes_on { pongs.saturating_add(1) } else { 0 };
        self.unreturned_pongs = streak(self.unreturned_pongs, !has_dialled_back);
        self.ahead_pongs = streak(self.ahead_pongs, comparison.is_gt());
        self.is_behind = comparison.is_lt();
    }

    /// Whether the peer can send to this node, or may be about to.
    pub(super) fn is_mutual(&self) -> bool {
        self.unreturned_pongs < UNRETURNED_PONGS_MAX
    }

    /// Whether the peer has for some time reached more nodes than this one.
    pub(super) fn is_ahead(&self) -> bool {
        self.is_mutual() && self.ahead_pongs >= AHEAD_PONGS_MIN
    }

    /// Whether the peer reaches fewer nodes than this one.
    pub(super) fn is_behind(&self) -> bool {
        self.is_behind
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pongs_until(
        connectivity: &mut Connectivity,
        pong: (bool, Ordering),
        holds: fn(&Connectivity) -> bool,
    ) -> Option<u32> {
        (1..100).find(|_| {
            connectivity.on_pong(pong.0, pong.1);
            holds(connectivity)
        })
    }

    #[test]
    fn a_peer_that_never_dials_back_counts_as_down_until_it_does() {
        let connectivity = &mut Connectivity::default();
        assert_eq!(
            pongs_until(connectivity, (false, Ordering::Greater), |state| !state.is_mutual()),
            Some(UNRETURNED_PONGS_MAX)
        );
        assert!(!connectivity.is_ahead());
        assert_eq!(pongs_until(connectivity, (true, Ordering::Equal), Connectivity::is_mutual), Some(1));
    }

    #[test]
    fn a_peer_is_ahead_only_after_many_pongs_and_behind_after_one() {
        let connectivity = &mut Connectivity::default();
        assert_eq!(
            pongs_until(connectivity, (true, Ordering::Equal), |state| state.is_ahead() || state.is_behind()),
            None
        );
        for _ in 0..2 {
            assert_eq!(
                pongs_until(connectivity, (true, Ordering::Greater), Connectivity::is_ahead),
                Some(AHEAD_PONGS_MIN)
            );
            assert_eq!(pongs_until(connectivity, (true, Ordering::Less), Connectivity::is_behind), Some(1));
        }
    }
}
