//! Message bodies. Each holds its message's number, so it can be recognised in a delivery and among the bytes on a
//! disk.

use std::io::BufRead;

use warren_raft::TestNode;

const MARK: &[u8] = b"\xF7message";

/// The body of a message: the mark, the number, and padding that is derived from the number. A few bodies are larger
/// than a log segment.
pub(crate) fn of(message: u64) -> Vec<u8> {
    let [_, size, filling, rarity, ..] = scramble(message);
    let len = match rarity {
        0..6 => 66_000 + usize::from(size),
        6..12 => 80 * usize::from(size),
        _ => 3 * usize::from(size),
    };
    [MARK, &message.to_be_bytes(), &vec![filling % 128; len]].concat()
}

/// Whether the message's body is larger than a log segment.
pub(crate) fn is_large(message: u64) -> bool {
    of(message).len() > TestNode::SEGMENT_BYTES as usize
}

/// Whether the message's body is so small that many of them cost a run little.
pub(crate) fn is_small(message: u64) -> bool {
    of(message).len() < 200
}

/// The message's priority, which is derived from its number.
pub(crate) fn priority_of(message: u64) -> u8 {
    scramble(message)[4] % 4
}

fn scramble(message: u64) -> [u8; 8] {
    message.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes()
}

/// The numbers of the messages whose bodies begin within `bytes`.
pub(crate) fn find_all(mut bytes: &[u8]) -> Vec<u64> {
    let mut found = Vec::new();
    while bytes.skip_until(MARK[0]).is_ok_and(|skipped| skipped > 0) {
        let number = bytes.strip_prefix(&MARK[1..]).and_then(<[u8]>::first_chunk);
        found.extend(number.copied().map(u64::from_be_bytes));
    }
    found
}
