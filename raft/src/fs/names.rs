//! Tells the node's own files from whatever else an operator keeps in the data directory, which is never touched.

/// The name of the log's manifest, which is stored as two copies.
pub(crate) const MANIFEST: &str = "manifest";
/// No node starts on a data directory that has a file by this name.
pub const REMOVED_FILE: &str = "removed";
/// The folder in which `warren recover` works. No node starts while it exists.
pub(crate) const RECOVERY_FOLDER: &str = "recovering";

/// No log grows by this many segments between two manifests: they would hold 32 TiB.
const SEGMENTS_AHEAD_MAX: u32 = 1 << 20;
/// The first number that fills all ten digits. Files named after a date and an hour, or a Unix time, lie above it.
const FIRST_WITHOUT_LEADING_ZERO: u32 = 1_000_000_000;

/// The name of a segment's file.
pub(crate) fn segment_name(segment: u32) -> String {
    format!("{segment:010}.log")
}

/// The number of the segment that a file is, if it is one. `writing` is the segment that the manifest names, if known.
pub(crate) fn segment_number(name: &str, writing: Option<u32>) -> Option<u32> {
    let segment = name.strip_suffix(".log")?.parse().ok()?;
    let end = writing.map_or(FIRST_WITHOUT_LEADING_ZERO, |writing| writing.saturating_add(SEGMENTS_AHEAD_MAX));
    (segment < end && segment_name(segment) == name).then_some(segment)
}

/// Whether a file is a copy, or the draft of a copy, of the [`mirrored`](super::mirrored) value that is called `value`.
pub(crate) fn is_copy_of(name: &str, value: &str) -> bool {
    name.strip_prefix(value).is_some_and(|suffix| [".a", ".b", ".a.tmp", ".b.tmp"].contains(&suffix))
}

/// Whether a file is a manifest or a segment.
pub(crate) fn is_log_file(name: &str) -> bool {
    is_copy_of(name, MANIFEST) || segment_number(name, None).is_some()
}

/// Whether a name is `prefix` and then a number.
pub(crate) fn is_numbered(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u64>().is_ok_and(|number| number.to_string() == rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_the_node_gives_are_its_own() {
        for own in ["0000000007.log", "manifest.a", "manifest.b.tmp"] {
            assert!(is_log_file(own), "{own}");
        }
        for stray in ["20270102.log", "7.log", "+000000007.log", "2027010213.log", "manifest.bak", "manifest.a.old"] {
            assert!(!is_log_file(stray), "{stray}");
        }
        assert_eq!(segment_number("0020270102.log", Some(7)), None);
        assert_eq!(segment_number("1000000001.log", Some(999_999_999)), Some(1_000_000_001));
        assert!(is_numbered("damaged-12", "damaged-") && !is_numbered("damaged-disk", "damaged-"));
    }
}
