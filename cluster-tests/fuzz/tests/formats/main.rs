//! Pins the bytes of format 1, which release 0.1.0 stores and sends: a sample of every variant of every type.
//!
//! `format-1.txt` was written by that release's code. Its bytes must never change, so `make bless` leaves it alone.
//! If this test finds a field or a variant that format 1 has gained, give it its mark from `warren_machine::version`.
//! After a rename, change the name in that file by hand.

mod sampler;

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_machine::Version;
use warren_machine::version::{NOT_IN_FORMAT, in_format};
use warren_replication::fuzz::{FormatCheck, decode, encode};

use self::sampler::Sampler;

const PINNED: &str = include_str!("format-1.txt");

/// The samples of this build's types, encoded in format 1.
#[derive(Default)]
struct Samples {
    kind: &'static str,
    /// A line for each sample: its kind, the variant that it covers, and its bytes.
    lines: Vec<String>,
    structs: BTreeSet<String>,
    /// The enums whose variants have been sampled.
    enums: BTreeSet<&'static str>,
}

impl FormatCheck for Samples {
    fn format<T: Serialize + DeserializeOwned>(&mut self) {
        let mut pending = VecDeque::from([("first variants".to_owned(), Vec::new())]);
        while let Some((label, forced)) = pending.pop_front() {
            let mut sampler = Sampler::with_variants(forced.clone());
            let value = match in_format(Version::V1, || T::deserialize(&mut sampler)) {
                Ok(value) => value,
                Err(error) if error.to_string() == NOT_IN_FORMAT => continue,
                Err(error) => panic!("{}, {label}: {error}", self.kind),
            };
            let bytes = encode(Version::V1, &value).expect("a sample encodes");
            let (version, read) = decode::<T>(&bytes).expect("a sample is read back");
            assert_eq!(encode(version, &read).as_ref(), Ok(&bytes), "{}, {label}", self.kind);
            assert!(!sampler.starts_with_any_byte, "{} could start like a version prefix", self.kind);

            for (position, info) in sampler.enums.iter().enumerate() {
                if !self.enums.insert(info.type_name) {
                    continue;
                }
                for (index, variant) in info.variants.iter().enumerate() {
                    let mut path = forced.clone();
                    path.resize(position, 0);
                    path.push(index);
                    pending.push_back((format!("{}::{variant}", info.name), path));
                }
            }
            self.structs.append(&mut sampler.structs);
            self.lines.push(format!("{}, {label}: {}", self.kind, hex(&bytes)).trim_end().to_owned());
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    let mut text = String::new();
    for byte in bytes {
        write!(text, "{byte:02x}").expect("a string takes any text");
    }
    text
}

#[test]
fn every_type_is_written_and_read_in_format_1_as_the_first_release_did() {
    let mut samples = Samples::default();
    let formats =
        [warren_raft::fuzz::formats(), warren_replication::fuzz::formats(), warrenmq::observe::fuzz::formats()];
    for (kind, check) in formats.concat() {
        samples.kind = kind;
        check(&mut samples);
    }
    let found: BTreeSet<&str> = samples.structs.iter().chain(&samples.lines).map(String::as_str).collect();
    let pinned: BTreeSet<&str> = PINNED.lines().collect();
    let lost: Vec<_> = pinned.difference(&found).collect();
    let gained: Vec<_> = found.difference(&pinned).collect();
    assert!(lost.is_empty() && gained.is_empty(), "format 1 has lost {lost:#?}\nand gained {gained:#?}");
}
