//! Lets tests count the work of an operation. The collections that can grow large call [`count`] for each search and
//! for each item that they yield. Outside tests it does nothing.

#[cfg(test)]
thread_local! {
    pub(super) static COUNTED: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

#[inline]
pub(super) fn count() {
    #[cfg(test)]
    COUNTED.set(COUNTED.get() + 1);
}
