//! The compose file through all that an operator does with it, while clients keep count.

use std::{fs, thread};

use futures_util::future::join_all;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;
use warren_cluster_tests::{Api, Client, Load, eventually};

use crate::{run, shipped};

/// The published ports are fixed, so the test takes an address on loopback that a real cluster is unlikely to have.
const HOST: &str = "127.0.56.72";
const IDLE_QUEUES: u64 = 17;
const IDLE_MESSAGES: u64 = 50;

/// A copy of the shipped files, under a project name of its own. Dropping it removes all that Docker made for it.
struct Project {
    root: TempDir,
    name: String,
}

impl Project {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("deploy")).unwrap();
        for file in ["../.dockerignore", "Dockerfile", "compose.yaml", "scale", "warren"] {
            fs::copy(shipped(file), root.path().join("deploy").join(file)).expect("`make static` has been run");
        }
        Self { root, name: format!("warren-test-{}", std::process::id()) }
    }

    /// A command line as the manual gives it, run where the manual says.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("env");
        command.args(line.split(' ')).current_dir(self.root.path().join("deploy"));
        command.env("COMPOSE_PROJECT_NAME", &self.name).env("WARREN_IMAGE", &self.name);
        command.env("WARREN_BINARY", "host").env("WARREN_PUBLISH_ON", HOST);
        command
    }

    async fn run(&self, line: &str) -> String {
        println!("$ {line}");
        run(&mut self.command(line)).await
    }

    async fn password(&self) -> String {
        self.run("docker compose exec n1 warren secret --show /var/lib/warren-secrets/password").await
    }

    /// The members, once there are `count` of them and nothing is down or on the move.
    async fn settled(&self, count: usize) -> Vec<Value> {
        let mut members = Vec::new();
        eventually(&format!("{count} nodes to settle"), async || {
            let request = self.command("docker compose exec n1 warren cluster status --formatter json").output();
            let status: Value = serde_json::from_slice(&request.await.unwrap().stdout).unwrap_or_default();
            members = status["nodes"].as_array().cloned().unwrap_or_default();
            members.len() == count && status["settled"] == true
        })
        .await;
        members
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if thread::panicking() {
            let _ = self.command("docker compose exec n1 warren cluster status").as_std_mut().status();
            let _ = self.command("docker compose logs --tail 60").as_std_mut().status();
        }
        let _ = self.command("docker compose down --volumes --rmi all --timeout 0").as_std_mut().output();
    }
}

fn names(members: &[Value]) -> Vec<&str> {
    let mut names: Vec<_> = members.iter().map(|member| member["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

async fn progress(loads: &[Load]) {
    join_all(loads.iter().map(Load::progress)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_confirmed_is_lost_to_a_kill_a_cut_scaling_or_down_and_up() {
    let project = Project::new();
    project.run("docker compose up --detach --wait").await;
    let password = project.password().await;
    let urls = [5672, 5673, 5674].map(|port| format!("amqp://admin:{password}@{HOST}:{port}?heartbeat=2"));
    let api = Api::new(&format!("{HOST}:15672"), "admin", &password);
    assert_eq!(api.get("whoami").await["name"], "admin");
    assert_eq!(api.as_user("guest", "guest").call(reqwest::Method::GET, "whoami", None).await.0, 401);

    let client = Client::connect(&urls[0]).await;
    for number in 0..IDLE_QUEUES {
        client.declare(&format!("idle-{number}")).await;
        client.send(&format!("idle-{number}"), 0..IDLE_MESSAGES).await;
    }
    let mut loads = Vec::new();
    for first in 0..urls.len() {
        let queue = format!("busy-{first}");
        let mut rotated = urls.clone();
        rotated.rotate_left(first);
        Client::connect(&rotated[0]).await.declare(&queue).await;
        loads.push(Load::roaming(&queue, &rotated).await);
    }

    project.run("docker compose kill n1").await;
    progress(&loads).await;
    project.run("docker compose start n1").await;
    project.settled(3).await;

    let link = format!("{0}_default {0}-n2-1", project.name);
    project.run(&format!("docker network disconnect {link}")).await;
    progress(&loads).await;
    project.run(&format!("docker network connect --alias n2 {link}")).await;
    project.settled(3).await;

    project.run("docker compose up --detach --scale extra=2").await;
    let five = project.settled(5).await;
    assert_eq!(names(&five), ["extra-1", "extra-2", "n1", "n2", "n3"]);
    assert!(five.iter().all(|node| node["replicas"] != 0 && node["leaders"] != 0), "{five:#?}");

    // The extra nodes get new containers, and must find their data again.
    project.run("./scale 5").await;
    project.run("docker compose down").await;
    project.run("docker compose up --detach --wait").await;
    let ids = |members: &[Value]| members.iter().map(|member| member["id"].clone()).collect::<Vec<_>>();
    assert_eq!(ids(&project.settled(5).await), ids(&five));
    progress(&loads).await;

    project.run("./scale 3").await;
    assert_eq!(names(&project.settled(3).await), ["n1", "n2", "n3"]);
    progress(&loads).await;

    project.run("docker compose down").await;
    project.run("docker compose up --detach --wait").await;
    assert_eq!(project.password().await, password);
    progress(&loads).await;

    for load in loads {
        let history = load.finish_through(Client::connect(&urls[2]).await).await;
        assert_eq!(history.check_roaming(), Ok(()));
        assert!(history.lost_connections >= 4, "both clients felt each `down`");
    }
    for number in 0..IDLE_QUEUES {
        let found = Client::connect(&urls[1]).await.drain(&format!("idle-{number}")).await;
        assert_eq!(found, (0..IDLE_MESSAGES).collect::<Vec<_>>());
    }
}
