//! Finds the environment variables that look meant for Warren, and that nothing reads.

use std::ffi::OsString;

use super::nearest;

/// A warning for each of `names` that starts with `WARREN_` and is not `known`. No value is quoted, since it may be a
/// secret.
pub(crate) fn unknown_variables(names: impl Iterator<Item = OsString>, known: &[String]) -> Vec<String> {
    const PREFIX: &str = "WARREN_";
    let suffixes: Vec<_> = known.iter().filter_map(|name| name.strip_prefix(PREFIX)).collect();
    let mut warnings = Vec::new();
    for name in names.filter_map(|name| name.into_string().ok()) {
        let Some(suffix) = name.strip_prefix(PREFIX).filter(|it| !suffixes.contains(it) && !is_service_link(it)) else {
            continue;
        };
        let advice =
            nearest(&suffix.to_uppercase(), &suffixes).map(|(near, _)| format!("; the nearest is {PREFIX}{near}"));
        warnings.push(format!("the variable {name} is unknown, and is ignored{}", advice.unwrap_or_default()));
    }
    warnings
}

/// Kubernetes sets such variables in every pod, for a service whose name starts with `warren`.
fn is_service_link(name: &str) -> bool {
    name == "PORT" || name.contains("SERVICE_HOST") || name.contains("SERVICE_PORT") || name.contains("_TCP")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_variable_is_named_with_the_nearest_known_one() {
        let known = ["WARREN_LOG_LEVEL", "WARREN_PEERS"].map(str::to_owned);
        let names = ["WARREN_LOGLEVEL", "WARREN_PEERS", "PATH", "WARREN_SERVICE_HOST", "WARREN_PORT_5672_TCP_ADDR"];
        assert_eq!(
            unknown_variables(names.into_iter().map(OsString::from), &known),
            ["the variable WARREN_LOGLEVEL is unknown, and is ignored; the nearest is WARREN_LOG_LEVEL"]
        );
    }
}
