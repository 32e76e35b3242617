//! Scripts that were written for RabbitMQ's tools.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use warren_cluster_tests::{Client, Cluster, address, refusal};

use super::Shell;

#[tokio::test]
async fn a_set_up_script_works_as_typed_and_its_user_logs_in_on_another_node() {
    let mut cluster = Cluster::start().await;
    let shell = Shell::on_machine_of(&cluster[0]);
    shell.run("rabbitmqctl add_user admin admin").await;
    shell.run("rabbitmqctl set_user_tags admin administrator").await;
    shell.run("rabbitmqctl add_vhost admin").await;
    shell.run(r#"rabbitmqctl set_permissions -p admin admin ".*" ".*" ".*""#).await;
    let users = shell.run("rabbitmqctl list_users").await;
    assert_eq!(users, "Listing users ...\nuser\ttags\nadmin\t[administrator]\nguest\t[administrator]\n");
    let status = shell.run("rabbitmqctl status").await;
    assert!(status.starts_with("Status of node n1 ...\n") && status.contains("Virtual host count: 2\n"), "{status}");

    let client = Client::connect(&format!("amqp://admin:admin@{}/admin", address(cluster[2].amqp_port))).await;
    client.declare("orders").await;
    client.send("orders", 0..3).await;
    assert_eq!(shell.run("rabbitmqctl -s list_queues -p admin name messages").await, "orders\t3\n");
    assert_eq!(shell.run("rabbitmqctl -s list_connections user vhost node").await, "admin\tadmin\tn3\n");
    let closed = client.failure();
    shell.run(r#"rabbitmqctl close_connection "$(rabbitmqctl -s list_connections pid)" 'für heute'"#).await;
    let (code, reason) = refusal(&closed.await);
    assert!(code == 320 && reason.contains("für heute"), "{reason}");

    shell.run("rabbitmqctl await_online_nodes 3 && rabbitmqctl stop").await;
    assert!(fs::File::open(&cluster[0].data_dir).unwrap().try_lock().is_ok(), "the node still has its directory");
    assert!(cluster[0].process().ended().await.success());
    shell.fails("rabbitmqctl stop", 69, "no node is running").await;
    shell.run("rabbitmqctl stop --idempotent").await;
    let status = Shell::on_machine_of(&cluster[1]).run("rabbitmqctl cluster_status --formatter json").await;
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!((&status["disk_nodes"], &status["running_nodes"]), (&json!(["n1", "n2", "n3"]), &json!(["n2", "n3"])));
}

#[tokio::test]
async fn what_is_set_is_listed_as_rabbitmqctl_lists_it_and_can_be_cleared() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    shell.run("rabbitmqctl add_vhost v --description d && rabbitmqctl add_user u ''").await;
    let cases = [
        (r"set_permissions u '^a\.' b ''", "list_permissions", "u\t^a\\.\tb\t\n", "clear_permissions u"),
        ("set_permissions u a b c", "list_user_permissions u", "v\ta\tb\tc\n", "clear_permissions u"),
        ("set_topic_permissions u x w r", "list_topic_permissions", "u\tx\tw\tr\n", "clear_topic_permissions u x"),
        ("set_topic_permissions u x w r", "list_user_topic_permissions u", "v\tx\tw\tr\n", "clear_topic_permissions u"),
        (
            r#"set_policy p ^a '{"max-length": 3}' --priority 2"#,
            "list_policies",
            "v\tp\t^a\tall\t{\"max-length\":3}\t2\n",
            "clear_policy p",
        ),
        (
            r#"set_operator_policy p ^a '{"max-length": 3}'"#,
            "list_operator_policies",
            "v\tp\t^a\tqueues\t{\"max-length\":3}\t0\n",
            "clear_operator_policy p",
        ),
        (
            r#"set_vhost_limits '{"max-queues": 3}'"#,
            "list_vhost_limits --global",
            "v\t{\"max-queues\":3}\n",
            "clear_vhost_limits",
        ),
        (
            r#"set_parameter vhost-limits limits '{"max-queues": 4}'"#,
            "list_parameters",
            "vhost-limits\tlimits\t{\"max-queues\":4}\n",
            "clear_parameter vhost-limits limits",
        ),
        (
            r#"set_user_limits u '{"max-channels": 3}'"#,
            "list_user_limits --user u",
            "{\"max-channels\":3}\n",
            "clear_user_limits u all",
        ),
        (r#"set_global_parameter g '"x"'"#, "list_global_parameters", "g\t\"x\"\n", "clear_global_parameter g"),
        ("trace_on", "list_vhosts name description tracing", "v\td\ttrue\n", "trace_off"),
        ("set_vhost_tags v a b", "list_vhosts name tags", "v\t[a, b]\n", "set_vhost_tags v"),
        ("set_user_tags u a b", "list_users", "u\t[a, b]\n", "set_user_tags u"),
        ("add_vhost w", "list_vhosts", "w\n", "delete_vhost w"),
        ("add_user w ''", "list_users", "w\t[]\n", "delete_user w"),
    ];
    for (set, list, row, clear) in cases {
        let listed = shell.run(&format!("rabbitmqctl -sp v {set} && rabbitmqctl -sp v {list}")).await;
        assert!(listed.split_inclusive('\n').any(|line| line == row), "after {set}: {listed:?}");
        let listed = shell.run(&format!("rabbitmqctl -sp v {clear} && rabbitmqctl -sp v {list}")).await;
        assert!(!listed.contains(row), "after {clear}: {listed:?}");
    }
}

#[tokio::test]
async fn a_password_may_come_on_standard_input_and_outlasts_a_change_of_tags() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    assert_eq!(shell.run_with_input("rabbitmqctl add_user u", "\u{feff} pass word\r\n".as_bytes()).await.code, 0);
    shell.run("rabbitmqctl set_user_tags u monitoring && rabbitmqctl authenticate_user u ' pass word'").await;
    shell.run("echo -new | rabbitmqctl change_password u && rabbitmqctl authenticate_user u -- -new").await;
    assert!(shell.run("rabbitmqctl list_users").await.contains("u\t[monitoring]\n"));
    shell.run("rabbitmqctl clear_password u").await;
    shell.fails("rabbitmqctl authenticate_user u -- -new", 65, "failed to authenticate").await;
    shell.fails("rabbitmqctl authenticate_user u ''", 65, "failed to authenticate").await;
    shell.fails("rabbitmqctl add_user w", 65, "no password was given").await;
    shell.run(r#"rabbitmqctl add_user w "$(rabbitmqctl -q hash_password pw)" --pre-hashed-password"#).await;
    shell.run("rabbitmqctl authenticate_user w pw").await;
}

#[tokio::test]
async fn awkward_names_reach_the_node_unchanged_and_the_terminal_escaped() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    let client = cluster[0].client().await;
    for (name, shown) in [("a/b c%2F?#\"\\注文", "a/b c%2F?#\"\\注文"), ("\u{1b}[2J\tx", r"\u001b[2J\tx"), ("-p", "-p")]
    {
        client.declare(name).await;
        client.send(name, 0..2).await;
        assert_eq!(shell.run("rabbitmqctl -s list_queues").await, format!("{shown}\t2\n"));
        let listed: Value = serde_json::from_str(&shell.run("rabbitmqctl list_queues --formatter json").await).unwrap();
        assert_eq!(listed, json!([{ "name": name, "messages": 2 }]));
        shell.fails(&format!("rabbitmqctl delete_queue --if-empty -- '{name}'"), 65, shown).await;
        let purged = shell.run(&format!("rabbitmqctl purge_queue -- '{name}'")).await;
        assert_eq!(purged, format!("Purging queue '{shown}' in vhost '/' ...\n"));
        shell.run(&format!("rabbitmqctl delete_queue --if-empty -- '{name}'")).await;
    }
    // In a URL path, the name `.` would turn this purge into a delete of the queue called `contents`.
    client.declare("contents").await;
    shell.fails("rabbitmqctl purge_queue .", 64, "cannot be used").await;
    assert_eq!(shell.run("rabbitmqctl -s list_queues name").await, "contents\n");
}

#[tokio::test]
async fn a_failure_has_its_cause_and_its_code_and_changes_nothing() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    let before = shell.run("rabbitmqctl export_definitions -").await;
    for (line, code, reason) in [
        ("rabbitmqctl add_user guest other", 70, "already exists"),
        ("rabbitmqctl change_password nobody x", 67, "user 'nobody' does not exist"),
        ("rabbitmqctl set_user_tags nobody administrator", 67, "user 'nobody' does not exist"),
        ("rabbitmqctl trace_on -p nowhere", 65, "virtual host 'nowhere' does not exist"),
        ("rabbitmqctl list_queues -p nowhere", 65, "virtual host 'nowhere' does not exist"),
        ("rabbitmqctl set_permissions guest '(' '' ''", 65, "configure should be regular expression"),
        ("rabbitmqctl set_policy p . '{max-length: 1}'", 65, "not JSON"),
        (r#"rabbitmqctl set_user_limits guest '{"max-channels": 1, "max-z": 1}'"#, 65, "max-z"),
        ("rabbitmqctl clear_policy p", 65, "policy 'p' does not exist"),
        ("rabbitmqctl delete_queue q", 65, "no queue 'q'"),
        ("rabbitmqctl list_queues nmae", 64, "no column 'nmae'"),
        ("rabbitmqctl import_definitions missing.json", 66, "missing.json"),
        ("rabbitmqctl stop_app", 64, "Warren has no stop_app"),
        ("rabbitmqctl -n rabbit@elsewhere stop", 69, "is 'n1', not 'rabbit@elsewhere'"),
        ("rabbitmqctl await_online_nodes 2 -t 0.3", 75, "timed out after 300ms"),
        ("rabbitmq-plugins enable rabbitmq_management rabbitmq_mqtt", 70, "does not have rabbitmq_mqtt"),
    ] {
        shell.fails(line, code, reason).await;
    }
    assert_eq!(shell.run("rabbitmqctl export_definitions -").await, before);
}

#[tokio::test]
async fn definitions_go_out_to_a_private_file_and_come_back() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    let client = cluster[0].client().await;
    client.declare("q").await;
    client.bind("q", "amq.topic", "a.#").await;
    shell.run("rabbitmqctl export_definitions saved.json && rabbitmqctl delete_queue q").await;
    assert_eq!(shell.path().join("saved.json").metadata().unwrap().permissions().mode() & 0o077, 0);
    shell.run("rabbitmqctl import_definitions saved.json").await;
    let bindings = shell.run("rabbitmqctl -s list_bindings").await;
    assert_eq!(bindings, "\texchange\tq\tqueue\tq\t[]\namq.topic\texchange\tq\tqueue\ta.#\t[]\n");

    let shovel = json!({ "parameters": [{ "component": "shovel", "vhost": "/", "name": "s", "value": {} }] });
    let outcome = shell.run_with_input("rabbitmqctl -q import_definitions", shovel.to_string().as_bytes()).await;
    assert!(
        outcome.code == 0 && outcome.error.starts_with("Skipped") && outcome.error.contains("shovel"),
        "{outcome:?}"
    );
}
