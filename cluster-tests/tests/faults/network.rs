//! A namespace for each node, plugged into a bridge in the test's own. The clients are there too, and reach every node.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};

pub(crate) const PEER_PORT: u16 = 25672;

/// What the bridge drops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rule {
    /// Every packet from one node to another.
    Packets { from: usize, to: usize },
    /// The connections that one node opens to another, as a firewall would. Those that the other opens still work.
    Connections { from: usize, to: usize },
}

pub(crate) struct Network {
    /// Each keeps a namespace alive through its node's restarts.
    holders: Vec<Child>,
}

impl Network {
    pub(crate) fn new(nodes: usize) -> Self {
        let switch = "link set lo up\nlink add name switch type bridge\naddress add 192.0.2.254/24 dev switch\n";
        run_with_input(Command::new("ip").args(["-batch", "-"]), &format!("{switch}link set switch up\n"));
        let network = Self { holders: (0..nodes).map(|_| spawn_namespace_holder()).collect() };
        for (node, holder) in network.holders.iter().enumerate() {
            let cable = format!("link add name port{node} type veth peer name eth0 netns {}\n", holder.id());
            run_with_input(
                Command::new("ip").args(["-batch", "-"]),
                &format!("{cable}link set port{node} master switch up\n"),
            );
            let host = format!("link set lo up\naddress add {}/24 dev eth0\nlink set eth0 up\n", address(node));
            run_with_input(network.enter(node).args(["ip", "-batch", "-"]), &host);
        }
        network
    }

    /// Runs the program that is its next argument in a node's namespace.
    pub(crate) fn enter(&self, node: usize) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.holders[node].id().to_string()]);
        command
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Delete the links now: the kernel is slow to clean up a namespace, and the next cluster uses the same names.
        for (node, holder) in self.holders.iter_mut().enumerate() {
            let _ = Command::new("ip").args(["link", "delete", &format!("port{node}")]).output();
            let _ = holder.wait(); // Waiting closes the holder's input, which ends it.
        }
        let _ = Command::new("ip").args(["link", "delete", "switch"]).output();
    }
}

pub(crate) fn address(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, u8::try_from(node + 1).expect("a few nodes"))
}

/// Replaces all rules in one step.
pub(crate) fn set_rules(rules: &[Rule]) {
    let between = |from, to| format!("ip saddr {} ip daddr {}", address(from), address(to));
    let write = |rule: &Rule| match *rule {
        Rule::Packets { from, to } => format!("{} drop\n", between(from, to)),
        Rule::Connections { from, to } => format!("{} tcp dport {PEER_PORT} drop\n", between(from, to)),
    };
    let rules: String = rules.iter().map(write).collect();
    let chain = format!("chain forward {{\ntype filter hook forward priority 0\n{rules}}}");
    let script = format!("add table bridge faults\ndelete table bridge faults\ntable bridge faults {{\n{chain}\n}}\n");
    run_with_input(Command::new("nft").args(["--file", "-"]), &script);
}

/// Limits all traffic to a node, for as long as its network exists. `rate` is in the syntax of `tc`.
pub(crate) fn limit_rate_to(node: usize, rate: &str) {
    let script = format!("qdisc add dev port{node} root tbf rate {rate} burst 16kb latency 100ms\n");
    run_with_input(Command::new("tc").args(["-batch", "-"]), &script);
}

/// Starts a process that prints a line once it is in a new namespace, and lives until its input is closed.
fn spawn_namespace_holder() -> Child {
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-c", "echo; exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = command.spawn().expect("unshare runs");
    holder.stdout.as_mut().expect("stdout is piped").read_exact(&mut [0]).expect("a network namespace can be made");
    holder
}

fn run_with_input(command: &mut Command, script: &str) {
    let spawned = command.stdin(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("{command:?} needs iproute2 and nftables: {error}"));
    child.stdin.as_mut().expect("stdin is piped").write_all(script.as_bytes()).expect("the script is read");
    assert!(child.wait().expect("a child can be waited for").success(), "{command:?} has refused:\n{script}");
}
