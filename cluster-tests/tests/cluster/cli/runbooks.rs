//! The commands that runbooks and Ansible call around an upgrade or an incident.

use warren_cluster_tests::{Cluster, eventually};

use super::Shell;

#[tokio::test]
async fn a_node_is_taken_out_of_service_and_put_back_as_in_a_rolling_upgrade() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, "orders").await;
    let shell = Shell::on_machine_of(&cluster[0]);
    shell.run("rabbitmq-upgrade await_online_quorum_plus_one && rabbitmq-upgrade drain").await;
    assert_eq!(cluster[0].health().await, Some(503));

    cluster[0].terminate().await;
    let other = Shell::on_machine_of(&cluster[1]);
    cluster[1].await_reachable_nodes(2).await;
    other.fails("rabbitmq-queues check_if_node_is_quorum_critical", 69, "").await;

    cluster[0].spawn();
    shell.run("rabbitmqctl await_startup && rabbitmq-upgrade post_upgrade").await;
    cluster[0].await_health(200).await;
    other.run("rabbitmq-upgrade await_online_quorum_plus_one && rabbitmq-queues rebalance all").await;
    assert!(other.run("rabbitmq-queues quorum_status orders").await.contains("leader"));
}

#[tokio::test]
async fn a_threshold_that_is_changed_raises_its_alarm_and_clears_it() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    let alarms = async || shell.run("rabbitmq-diagnostics -q alarms").await.to_lowercase();
    for (verb, raising, clearing, alarm) in [
        ("set_vm_memory_high_watermark", "0", "absolute 100GB", "memory"),
        ("set_disk_free_limit", "9000TB", "128MiB", "disk"),
    ] {
        shell.run(&format!("rabbitmqctl {verb} {raising}")).await;
        eventually("the alarm", async || alarms().await.contains(alarm)).await;
        shell.run(&format!("rabbitmqctl {verb} {clearing}")).await;
        eventually("the alarm to clear", async || alarms().await.is_empty()).await;
    }
    shell.fails("rabbitmqctl set_disk_free_limit 1MB", 65, "at least").await;
    shell.fails("rabbitmqctl set_vm_memory_high_watermark 60", 64, "not a share").await;
}

#[tokio::test]
async fn diagnostics_name_the_version_and_the_listeners() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    assert!(shell.run("rabbitmq-diagnostics -q server_version").await.starts_with("4.2."));
    assert!(shell.run("rabbitmq-diagnostics listeners").await.contains(&format!("port: {}", cluster[0].amqp_port)));
    shell.run("rabbitmq-diagnostics check_protocol_listener amqp").await;
    shell.fails("rabbitmq-diagnostics check_protocol_listener mqtt", 69, "").await;
    shell.run("rabbitmq-diagnostics check_certificate_expiration --unit weeks --within 4").await;
}

#[tokio::test]
async fn a_node_that_waits_for_its_peers_answers_a_ping_and_warns_of_a_misspelt_variable() {
    let mut cluster = Cluster::prepare().await;
    cluster[0].command.env("WARREN_LOGLEVEL", "debug");
    cluster[0].spawn().await_output("the nearest is WARREN_LOG_LEVEL").await;
    let shell = Shell::on_machine_of(&cluster[0]);
    eventually("a ping", async || shell.run_with_input("rabbitmq-diagnostics ping", b"").await.code == 0).await;
    shell.fails("rabbitmq-diagnostics check_running", 69, "").await;
}
