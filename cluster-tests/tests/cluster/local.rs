//! `warren local`, used as the README says.

use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use tempfile::TempDir;
use warren_cluster_tests::{Client, Ports, Process, all, eventually, warren};

fn spawn(ports: &Ports, data: &TempDir) -> Process {
    let mut command = warren();
    command.args(["local", "--data-dir"]).arg(data.path());
    for (flag, port) in
        [("--amqp-port", ports.amqp(0)), ("--http-port", ports.http(0)), ("--cluster-port", ports.peer(0))]
    {
        command.args([flag, &port.to_string()]);
    }
    Process::spawn("warren local", &mut command)
}

/// The URL and the pid that `warren local` prints for each node.
async fn nodes(local: &Process) -> [(String, Pid); 3] {
    local.await_output("Ctrl-C").await;
    let node = |line: &str| {
        let url = line.split(' ').find(|word| word.starts_with("amqp://"))?;
        Some((url.to_owned(), Pid::from_raw(line.split_once("pid ")?.1.parse().ok()?)?))
    };
    local.output().lines().filter_map(node).collect::<Vec<_>>().try_into().expect("three nodes")
}

fn amqp_ports_are_free(ports: &Ports) -> bool {
    (0..3).all(|node| TcpListener::bind(("127.0.0.1", ports.amqp(node))).is_ok())
}

#[tokio::test]
async fn a_local_cluster_survives_a_kill_stops_on_ctrl_c_and_keeps_its_data() {
    let ports = Ports::claim().await;
    let data = TempDir::new().unwrap();
    let mut local = spawn(&ports, &data);
    let [first, second, third] = nodes(&local).await;
    Client::connect(&first.0).await.declare("orders").await;
    let client = Client::connect(&second.0).await;
    client.send("orders", 0..10).await;

    kill_process(first.1, Signal::KILL).unwrap();
    local.await_output("n1 has ended").await;
    client.send("orders", 10..20).await;

    local.signal(Signal::INT);
    assert!(local.ended().await.success());
    assert!([second.1, third.1].into_iter().all(|pid| test_kill_process(pid).is_err()), "a node is left");

    let mut local = spawn(&ports, &data);
    let [(url, _), ..] = nodes(&local).await;
    assert_eq!(Client::connect(&url).await.drain("orders").await, all(0..20));
    local.signal(Signal::INT);
    assert!(local.ended().await.success());
}

#[tokio::test]
async fn the_nodes_stop_even_if_warren_local_is_killed() {
    let ports = Ports::claim().await;
    let data = TempDir::new().unwrap();
    let mut local = spawn(&ports, &data);
    nodes(&local).await;
    assert!(!amqp_ports_are_free(&ports));

    local.signal(Signal::KILL);

    // The HTTP port is the last thing that a node lets go of. Its pid may linger, since it has no parent to reap it.
    let stopped = |node| TcpListener::bind(("127.0.0.1", ports.http(node))).is_ok();
    eventually("the nodes to stop", async || (0..3).all(stopped)).await;
}

#[tokio::test]
async fn warren_local_names_a_taken_port_and_leaves_no_node_behind() {
    let ports = Ports::claim().await;
    let data = TempDir::new().unwrap();
    let port_holder = TcpListener::bind(("127.0.0.1", ports.amqp(1))).unwrap();
    let mut local = spawn(&ports, &data);

    assert_eq!(local.ended().await.code(), Some(1));
    assert!(local.output().contains(&format!("cannot listen for AMQP on 127.0.0.1:{}", ports.amqp(1))));
    drop(port_holder);
    eventually("the ports to be free", async || amqp_ports_are_free(&ports)).await;
}
