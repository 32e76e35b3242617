//! How commands find and connect to their node, and what health checks report of it.

use std::fs;
use std::process::Stdio;

use warren_cluster_tests::{Cluster, Node, Ports, address, eventually};

use super::Shell;

#[tokio::test]
async fn a_node_is_found_by_its_data_directory_and_health_checks_follow_its_state() {
    let ports = Ports::claim().await;
    let shell = Shell::new();
    let mut node = Node::new(0, &ports, &shell.path().join("warren-data"));
    fs::create_dir(&node.data_dir).unwrap();
    shell.fails("warren health", 69, "no node is running in warren-data").await;
    tokio::join!(shell.run("rabbitmqctl await_startup"), shell.run("warren cluster status --wait"), node.start());
    assert_eq!(shell.run("warren health").await, "ok\n");
    for check in ["ping", "check_running", "check_alarms", "check_local_alarms", "check_port_connectivity"] {
        assert_eq!(shell.run(&format!("rabbitmq-diagnostics -q -n rabbit@localhost {check}")).await, "");
    }
    shell.run(&format!("rabbitmq-diagnostics check_port_listener {}", node.amqp_port)).await;
    shell.fails("rabbitmq-diagnostics check_port_listener 1", 69, "").await;
    shell.run("rabbitmq-plugins enable --offline rabbitmq_management rabbitmq_prometheus").await;
    assert_eq!(shell.run("rabbitmq-plugins -q list -e -m prom").await, "rabbitmq_prometheus\n");

    let elsewhere = Shell::new();
    fs::write(elsewhere.path().join("w.toml"), format!("data-dir = '{}'\r\n", node.data_dir.display())).unwrap();
    elsewhere.run("WARREN_CONFIG=w.toml warren health").await;
    // A flag overrides a variable, which overrides the file.
    elsewhere.fails("WARREN_DATA_DIR=other warren health --config w.toml", 69, "other").await;
    elsewhere.run(&format!("WARREN_URL=wrong warren health --data-dir {}", node.data_dir.display())).await;

    node.freeze();
    shell.fails("warren health -t 0.2", 75, "has not answered in time").await;
    node.kill().await;
    shell.fails("rabbitmq-diagnostics ping", 69, "no node is running").await;
}

#[tokio::test]
async fn commands_name_the_alarm_that_stops_them() {
    let mut cluster = Cluster::prepare_of(1).await;
    cluster[0].command.env("WARREN_DISK_FREE_BYTES_MIN", (1_u64 << 60).to_string());
    cluster.start_all().await;
    cluster.declare_on(0, "q").await;
    let api = cluster[0].api();
    eventually("the alarm", async || api.get("nodes").await[0]["disk_free_alarm"] == true).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    shell.fails("warren publish -t 1 q body", 75, "blocked by a memory or disk alarm").await;
    shell.fails("warren ctl check_alarms", 69, &format!("{} is low on disk", cluster[0].name)).await;
}

#[tokio::test]
async fn a_url_takes_a_login_and_a_certificate_and_no_proxy_for_loopback() {
    let mut cluster = Cluster::prepare_of(1).await;
    let shell = Shell::new();
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let [certificate, key] = ["ca.pem", "key.pem"].map(|name| shell.path().join(name));
    fs::write(&certificate, identity.cert.pem()).unwrap();
    fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let amqps = cluster.ports.amqp(1);
    let https = cluster.ports.http(1);
    let unused = cluster.ports.http(2);
    cluster[0].command.args(["--amqps", &address(amqps), "--https", &address(https)]);
    cluster[0].command.arg("--tls-cert").arg(certificate).arg("--tls-key").arg(key);
    cluster.start_all().await;
    cluster.declare_on(0, "q").await;
    let set_up =
        "warren ctl add_user u p@ss && warren ctl set_user_tags u monitoring && warren ctl set_permissions u . . .";
    Shell::on_machine_of(&cluster[0]).run(set_up).await;
    fs::write(shell.path().join("password"), "p@ss\r\n").unwrap();

    let http = address(cluster[0].http_port);
    let secure = format!("--url https://localhost:{https} --username u --password-file password");
    for (variables, flags) in [
        (
            format!("http_proxy=http://{} WARREN_PASSWORD=p@ss", address(unused)),
            format!("--url http://{http} --username u"),
        ),
        (format!("WARREN_URL=http://u:p%40ss@{http}"), String::new()),
        (String::new(), format!("{secure} --ca-file ca.pem")),
        ("SSL_CERT_FILE=ca.pem".to_owned(), secure.clone()),
    ] {
        let run = async |command: &str| shell.run(&format!("{variables} warren {command} {flags}")).await;
        run("publish q hello").await;
        assert_eq!(run("ctl -s list_queues").await, "q\t1\n");
        assert_eq!(run("consume q --count 1").await, "hello\n");
    }
    let other_identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    fs::write(shell.path().join("other.pem"), other_identity.cert.pem()).unwrap();
    shell.fails(&format!("warren ctl list_queues {secure} --ca-file other.pem"), 69, "certificate").await;
    shell.fails(&format!("warren ctl list_users {secure} --ca-file ca.pem"), 77, "user 'u' was refused").await;
    shell.fails(&format!("warren ctl list_users --url http://{http} --username u"), 64, "WARREN_PASSWORD").await;
    let outcome =
        shell.run_with_input(&format!("warren ctl status --url http://u:hunter2@{}", address(unused)), b"").await;
    assert!(outcome.code == 69 && !outcome.error.contains("hunter2"), "{outcome:?}");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let shell = Shell::new();
    let output = shell.command("warren completions bash").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}
