//! A wrapper for what a queue keeps in memory beside its replicated state.

/// A value that checkpoints leave out and comparisons ignore. No later entry's result may depend on it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Unstored<T>(pub(super) T);

impl<T> PartialEq for Unstored<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
