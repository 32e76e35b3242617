//! The books of one plain queue, which clients publish to and take from, but never purge or delete.

use crate::speech::ODD_NAME_BYTES_MAX;

pub(super) const QUEUE: &str = "the queue of the ledger";
const _: () = assert!(QUEUE.len() > ODD_NAME_BYTES_MAX, "no other method may name it");

/// What the bodies of all other messages are filled with. It is also what ends a frame.
pub(super) const FILLER: u8 = 0xCE;

/// A message that was published to the queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deposit(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    /// It is in a transaction that has not been committed.
    Barred,
    Possible,
    /// The node has answered for it.
    Owed,
}

#[derive(Debug)]
struct Account {
    body: Vec<u8>,
    standing: Standing,
    seen: bool,
    /// A client has said something that may have taken it off the queue.
    released: bool,
    collected: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: Vec<Account>,
    /// A client has sent something whose meaning is not known here.
    pub(super) void: bool,
}

impl Ledger {
    /// A new message, and its body.
    pub(super) fn deposit(&mut self, padding_bytes: usize, standing: Standing) -> (Deposit, Vec<u8>) {
        let number = self.accounts.len();
        let body: Vec<_> = number.to_be_bytes().into_iter().chain((0..251).cycle().take(padding_bytes)).collect();
        self.accounts.push(Account { body: body.clone(), standing, seen: false, released: false, collected: false });
        (Deposit(number), body)
    }

    pub(super) fn rate(&mut self, deposits: impl IntoIterator<Item = Deposit>, standing: Standing) {
        deposits.into_iter().for_each(|Deposit(number)| self.accounts[number].standing = standing);
    }

    pub(super) fn release(&mut self, Deposit(number): Deposit) {
        self.accounts[number].released = true;
    }

    /// Checks a body that a client was sent, and tells which message of the queue it is, if any.
    pub(super) fn recognize(&mut self, body: &[u8], redelivered: bool) -> Option<Deposit> {
        if self.void || body.iter().all(|&byte| byte == FILLER) {
            return None;
        }
        let number = self.accounts.iter().position(|account| account.body == body).expect("the body was published");
        let account = &mut self.accounts[number];
        assert_ne!(account.standing, Standing::Barred, "message {number} is delivered, but was never committed");
        assert!(redelivered || !account.seen, "message {number} comes again, and is not flagged");
        account.seen = true;
        Some(Deposit(number))
    }

    /// Notes a message that was left in the queue at the end.
    pub(super) fn collect(&mut self, Deposit(number): Deposit) {
        assert!(!self.accounts[number].collected, "message {number} is in the queue twice");
        self.accounts[number].collected = true;
    }

    pub(super) fn assert_nothing_is_lost(&self) {
        let is_lost = |it: &Account| (it.standing == Standing::Owed || it.seen) && !it.released && !it.collected;
        assert_eq!(self.accounts.iter().position(is_lost).filter(|_| !self.void), None, "a message is lost");
    }
}
