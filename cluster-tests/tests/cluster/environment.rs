//! A node copes with its machine: foreign files, no free file descriptors, and an unsupported file system.

use std::convert::Infallible;
use std::fs;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use tempfile::TempDir;
use warren_cluster_tests::{Cluster, Node, Ports, Process, all, warren};

use crate::alarms::Mount;

const FOREIGN_FILES: [&str; 9] = [
    "20270102.log",
    "2027010213.log",
    "7.log",
    "20270103.log/notes",
    "manifest.bak",
    "identity.txt",
    "removed.txt",
    "damaged-disk/notes",
    "damaged-20270102/notes",
];

#[tokio::test]
async fn foreign_files_stop_no_start_and_are_left_alone_even_by_a_recovery() {
    let mut cluster = Cluster::prepare_of(1).await;
    let data_dir = cluster[0].data_dir.clone();
    for name in FOREIGN_FILES {
        let path = data_dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    cluster[0].start().await;
    cluster.declare_on(0, "orders").await;
    cluster[0].client().await.send("orders", 0..10).await;
    cluster[0].kill().await;
    cluster[0].start().await;
    assert!(cluster[0].terminate().await.success());

    let mut recovery = Process::spawn("recover", warren().args(["recover", "--accept-data-loss"]).arg(&data_dir));
    assert!(recovery.ended().await.success(), "{}", recovery.output());
    cluster[0].start().await;
    assert_eq!(cluster[0].client().await.drain("orders").await, all(0..10));
    for name in FOREIGN_FILES {
        assert_eq!(fs::read_to_string(data_dir.join(name)).ok().as_deref(), Some(name));
    }
}

/// Lets a node open no more files, or again as many as this process may.
fn allow_descriptors(node: &mut Node, allowed: bool) {
    let pid = Pid::from_raw(node.process().id().try_into().unwrap());
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = if allowed { maximum } else { Some(3) };
    prlimit(pid, Resource::Nofile, Rlimit { current, maximum }).unwrap();
}

#[tokio::test]
async fn a_node_without_file_descriptors_waits_for_them_and_loses_nothing() {
    let mut cluster = Cluster::of(1).await;
    let client = cluster[0].client().await.with_body_bytes(1 << 20);
    client.declare("orders").await;
    allow_descriptors(&mut cluster[0], false);
    client.declare("declared-meanwhile").await;

    // More than a segment holds, so the writer has to open the next one.
    let publishing = client.send("orders", 0..40);
    let allowing = async {
        let next_segment = cluster[0].data_dir.join("0000000002.log");
        let warning = format!("waiting for a file descriptor to open {}", next_segment.display());
        cluster[0].process().await_output(&warning).await;
        allow_descriptors(&mut cluster[0], true);
    };
    tokio::join!(publishing, allowing);

    cluster[0].kill().await;
    cluster[0].start().await;
    let client = cluster[0].client().await;
    assert_eq!(client.depth("declared-meanwhile").await, 0);
    assert_eq!(client.drain("orders").await, all(0..40));
}

#[tokio::test]
async fn sigterm_ends_a_node_that_cannot_finish_its_log_and_loses_nothing() {
    let mut cluster = Cluster::prepare_standalone().await;
    let node = &mut cluster[0];
    node.start().await;
    let client = node.client().await;
    client.declare("orders").await;
    client.send("orders", 0..10).await;

    allow_descriptors(node, false);
    assert_eq!(node.terminate().await.code(), Some(1));
    node.process().await_output("stopped at once").await;
    node.start().await;
    assert_eq!(node.client().await.drain("orders").await, all(0..10));
}

#[tokio::test]
async fn the_memory_alarm_is_raised_while_a_node_has_no_file_descriptors() {
    let mut cluster = Cluster::prepare_of(1).await;
    cluster[0].command.env("WARREN_MEMORY_BYTES_MAX", (40 << 20).to_string());
    cluster[0].start().await;
    let client = cluster[0].client().await;
    client.declare("orders").await;
    assert!(!cluster[0].process().output().contains("the memory alarm is raised"));
    allow_descriptors(&mut cluster[0], false);

    // An open transaction holds more than the limit, and needs no file.
    let publishing = async {
        let channel = client.connection().create_channel().await.unwrap();
        let body = vec![1; 1 << 20];
        channel.tx_select().await.unwrap();
        for _ in 0..44 {
            let options = lapin::options::BasicPublishOptions::default();
            let properties = lapin::BasicProperties::default();
            channel.basic_publish("".into(), "orders".into(), options, &body, properties).await.unwrap();
        }
        std::future::pending::<Infallible>().await
    };
    tokio::select! {
        never = publishing => match never {},
        () = cluster[0].process().await_output("the memory alarm is raised") => {}
    }
}

#[tokio::test]
async fn a_file_system_without_fallocate_is_refused_for_new_and_for_copied_data() {
    let ports = Ports::claim().await;
    let usual = TempDir::new().unwrap();
    let unsupported = TempDir::new().unwrap();
    let Some(_mount) = Mount::new(unsupported.path(), "ramfs", "mode=700") else { return };
    let mut original = Node::new(0, &ports, usual.path());
    original.start().await;
    assert!(original.terminate().await.success());
    let copied = Command::new("cp").arg("-r").arg(usual.path()).arg(unsupported.path().join("copied")).status();
    assert!(copied.unwrap().success());

    for folder in ["new", "copied"] {
        let mut node = Node::new(0, &ports, &unsupported.path().join(folder));
        assert_eq!(node.spawn().ended().await.code(), Some(1));
        node.process().await_output("does not support fallocate").await;
    }
}
