//! A message's body, which names it wherever it turns up: in a delivery, or among the bytes on a disk.

use std::io::BufRead;

use warren_raft::TestNode;

const MARK: &[u8] = b"\xF7message";

/// The mark, the number, and a filling that follows from the number. A few are larger than a segment.
pub(crate) fn of(message: u64) -> Vec<u8> {
    let [_, size, filling, rarity, ..] = scramble(message);
    let len = match rarity {
        0..6 => 66_000 + usize::from(size),
        6..12 => 80 * usize::from(size),
        _ => 3 * usize::from(size),
    };
    [MARK, &message.to_be_bytes(), &vec![filling % 128; len]].concat()
}

/// Whether it is larger than a segment.
pub(crate) fn is_large(message: u64) -> bool {
    of(message).len() > TestNode::SEGMENT_BYTES as usize
}

/// It follows from the number too.
pub(crate) fn priority_of(message: u64) -> u8 {
    scramble(message)[4] % 4
}

fn scramble(message: u64) -> [u8; 8] {
    message.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes()
}

/// The messages whose bodies begin within these bytes.
pub(crate) fn find_all(mut bytes: &[u8]) -> Vec<u64> {
    let mut found = Vec::new();
    while bytes.skip_until(MARK[0]).is_ok_and(|skipped| skipped > 0) {
        let number = bytes.strip_prefix(&MARK[1..]).and_then(<[u8]>::first_chunk);
        found.extend(number.copied().map(u64::from_be_bytes));
    }
    found
}
