//! The systemd unit, as far as systemd can check it without running it.

use std::fs;

use tempfile::TempDir;
use tokio::process::Command;
use warren_cluster_tests::warren;

use crate::shipped;

#[tokio::test]
async fn systemd_accepts_the_unit_without_warnings() {
    let folder = TempDir::new().unwrap();
    let unit = fs::read_to_string(shipped("warren.service")).unwrap();
    let path = folder.path().join("warren.service");
    fs::write(&path, unit.replace("/usr/bin/warren", warren().get_program().to_str().unwrap())).unwrap();
    let output = Command::new("systemd-analyze").arg("verify").arg(&path).output().await.unwrap();
    // systemd only warns of an unknown key, and may also warn of the machine's own units.
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !errors.contains("warren.service"), "{errors}");
}
