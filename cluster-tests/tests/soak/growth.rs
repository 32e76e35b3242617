//! Whether a series has stopped growing.
//!
//! The first quarter of a run is warm-up. The median of the last quarter is compared with that of the second, which is
//! half a run earlier. Medians ignore the spikes of checkpoints and busy moments, and follow any steady rise.

use crate::resources::Series;

/// How many medians of each series are printed.
const COLUMNS: usize = 12;

/// Prints a line for each series, and names those that have risen by more than their tolerance.
pub(crate) fn report(all: &[Series]) -> Vec<String> {
    println!("The median of each twelfth of the run, and the rise from the second quarter to the last:");
    let mut growing = Vec::new();
    for Series { node, resource, samples } in all {
        let name = resource.name;
        let tolerance = resource.tolerance;
        let quarters = medians(samples, 4);
        let rise = quarters[3].cast_signed() - quarters[1].cast_signed();
        let shown: Vec<_> = medians(samples, COLUMNS).iter().map(|median| format!("{median:>6}")).collect();
        println!("{node} {name:<12} {}  {rise:>+6}, of {tolerance} allowed", shown.join(" "));
        if rise > tolerance.cast_signed() {
            growing.push(format!("{name} of {node}"));
        }
    }
    growing
}

fn medians(samples: &[u64], parts: usize) -> Vec<u64> {
    let median = |part: &[u64]| *part.to_vec().select_nth_unstable(part.len() / 2).1;
    samples.chunks(samples.len() / parts).map(median).collect()
}
