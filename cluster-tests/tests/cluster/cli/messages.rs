//! `warren publish`, `consume` and `trace`.

use rustix::process::Signal;
use serde_json::{Value, json};
use warren_cluster_tests::{Cluster, Process};

use super::Shell;

#[tokio::test]
async fn bodies_pass_unchanged_and_a_count_leaves_the_rest_untouched() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    cluster.declare_on(0, "q").await;
    // No login is involved.
    shell.run("warren ctl delete_user guest").await;
    let binary = b"\xff\0\x1b\r\n";
    assert_eq!(shell.run_with_input("warren publish q", binary).await.out, b"Published 1 message\n");
    shell.run("warren publish q 注文 -H colour=red=ish --content-type text/plain --priority 3").await;
    assert_eq!(shell.run_with_input("warren consume q -c 1", b"").await.out, [&binary[..], b"\n"].concat());
    let message: Value = serde_json::from_str(&shell.run("warren consume q -c 1 --formatter json").await).unwrap();
    let properties =
        json!({ "headers": { "colour": "red=ish" }, "content_type": "text/plain", "priority": 3, "delivery_mode": 2 });
    assert_eq!((&message["payload"], &message["properties"]), (&json!("注文"), &properties));
    assert_eq!(message["redelivered"], false);

    let lines = (0..600).map(|number| number.to_string()).collect::<Vec<_>>();
    let outcome =
        shell.run_with_input("warren publish q --lines", format!("\u{feff}{}", lines.join("\r\n")).as_bytes()).await;
    assert_eq!(outcome.out, b"Published 600 messages\n");
    assert_eq!(shell.run("warren consume q -c 3").await, "0\n1\n2\n");
    let mut rest = Process::spawn("consume", &mut shell.command("exec warren consume q"));
    rest.await_output("599\n").await;
    rest.signal(Signal::INT);
    assert!(rest.ended().await.success());
    assert_eq!(rest.output(), lines[3..].join("\n") + "\n");
}

#[tokio::test]
async fn publish_and_consume_lose_no_message_without_an_error() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    cluster.declare_on(0, "q").await;
    shell.fails("warren publish nowhere x", 65, "no queue 'nowhere'").await;
    shell.fails("warren publish -e amq.topic key x", 65, "routes the key 'key' to no queue").await;
    shell.fails("warren publish -e nothing key x", 65, "no exchange 'nothing'").await;
    shell.fails("warren consume nowhere", 65, "no queue 'nowhere'").await;
    shell.run(r#"warren ctl set_policy p q '{"max-length": 1, "overflow": "reject-publish"}'"#).await;
    shell.run("warren publish q kept").await;
    shell.fails("warren publish q refused", 75, "refused the message").await;

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(shell.command("warren consume q").stdout(writer).status().unwrap().success());
    assert_eq!(shell.run("warren consume q -c 1").await, "kept\n");
    assert_eq!(shell.run("warren consume q --idle 0.1").await, "");
}

#[tokio::test]
async fn a_trace_takes_no_message_and_leaves_tracing_as_it_found_it() {
    let cluster = Cluster::of(1).await;
    let shell = Shell::on_machine_of(&cluster[0]);
    cluster.declare_on(0, "q").await;
    for (verb, signal, after) in [("trace_off", Signal::HUP, "false\n"), ("trace_on", Signal::INT, "true\n")] {
        shell.run(&format!("warren ctl {verb}")).await;
        let mut trace = Process::spawn("trace", &mut shell.command("exec warren trace"));
        trace.await_output("Ctrl-C").await;
        shell.run("warren publish q 'two\nlines'").await;
        assert_eq!(shell.run("warren consume q -c 1").await, "two\nlines\n");
        trace.await_output("\tpublish.\t").await;
        trace.await_output("\tdeliver.q\t").await;
        trace.signal(signal);
        assert!(trace.ended().await.success());
        assert_eq!(trace.output().matches("\tq\ttwo\\nlines\n").count(), 2, "{}", trace.output());
        assert_eq!(shell.run("warren ctl -s list_vhosts tracing").await, after);
    }
}
