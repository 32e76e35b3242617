//! Every route, tried with no login and with each tag, against `routes.txt`. A new route must be entered there.

use std::collections::BTreeSet;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use warren_cluster_tests::Api;

use super::{column, single_node, user_with_tag};

const TAGS: [&str; 5] = ["other", "management", "policymaker", "monitoring", "administrator"];
const STOP: &str = "/api/node/stop";
const VHOST_REFUSED: &str = "User not authorised to access virtual host";

struct Rule {
    method: Method,
    path: &'static str,
    /// The tag that the route needs, or `nobody`.
    needs: &'static str,
    /// The tag that lets a user into a virtual host in which they have no permissions.
    needs_for_any_vhost: &'static str,
}

fn rules() -> Vec<Rule> {
    let lines = include_str!("routes.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let rules = lines.flat_map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        let needs = words[0];
        let path = words[2];
        let needs_for_any_vhost = words.get(3).copied().unwrap_or("administrator");
        words[1].split(',').map(move |method| Rule {
            method: method.parse().unwrap(),
            path,
            needs,
            needs_for_any_vhost,
        })
    });
    rules.collect()
}

fn suffices(tag: &str, needs: &str) -> bool {
    needs == "nobody" || tag == needs || tag == "administrator" || (needs == "management" && tag != "other")
}

/// Builds a request that changes nothing: it names things that do not exist, and its body is not JSON. Connections are
/// asked for by the user's own name, since those of others need a higher tag.
fn request(api: &Api, rule: &Rule, user: &str, vhost: &str) -> RequestBuilder {
    let fill = |segment| match segment {
        "{vhost}" => vhost,
        "{user}" if rule.path.starts_with("/api/connections/") => user,
        _ if segment.starts_with('{') => "nothing",
        _ => segment,
    };
    let path = rule.path.split('/').map(fill).collect::<Vec<_>>().join("/");
    let request = api.anonymous(rule.method.clone(), &path);
    if rule.method == Method::GET { request } else { request.body("[") }
}

async fn status_and_reason(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json::<Value>().await.unwrap_or_default().get("reason").cloned().into())
}

#[tokio::test]
async fn every_route_admits_the_tags_that_it_should_and_no_others() {
    let (mut cluster, api) = single_node().await;
    let rules = rules();
    let known: BTreeSet<_> = rules.iter().map(|rule| format!("{} {}", rule.method, rule.path)).collect();
    let line = |route: &Value| format!("{} {}", route["method"].as_str().unwrap(), route["path"].as_str().unwrap());
    let served: BTreeSet<_> = api.get("routes").await.as_array().unwrap().iter().map(line).collect();
    let differing: Vec<_> = served.symmetric_difference(&known).collect();
    assert!(differing.is_empty(), "the server and routes.txt disagree about {differing:#?}");

    api.put("vhosts/ours", json!({})).await;
    api.put("vhosts/theirs", json!({})).await;
    for tag in TAGS {
        user_with_tag(&api, tag, "ours").await;
    }
    for rule in &rules {
        let what = format!("{} {}", rule.method, rule.path);
        let by = |tag, vhost| request(&api, rule, tag, vhost).basic_auth(tag, Some("secret"));
        let (status, _) = status_and_reason(request(&api, rule, "guest", "ours")).await;
        assert_eq!(status, if rule.needs == "nobody" { 200 } else { 401 }, "{what} with no login");
        if rule.method != Method::GET {
            let (status, _) =
                status_and_reason(by("administrator", "ours").header("origin", "http://elsewhere.test")).await;
            assert_eq!(status, 403, "{what} from another site");
        }
        for tag in TAGS.into_iter().filter(|&tag| (tag, rule.path) != ("administrator", STOP)) {
            let (status, reason) = status_and_reason(by(tag, "ours")).await;
            assert_eq!(status != 401, suffices(tag, rule.needs), "{what} as {tag} gave {status}: {reason}");
            assert!(status < 500 || rule.path.contains("/health/"), "{what} as {tag} gave {status}: {reason}");
            if status != 401 && rule.path.contains("{vhost}") {
                let (_, reason) = status_and_reason(by(tag, "theirs")).await;
                assert_eq!(
                    reason != VHOST_REFUSED,
                    suffices(tag, rule.needs_for_any_vhost),
                    "{what} as {tag}, elsewhere: {reason}"
                );
            }
        }
    }

    api.post("node/stop", json!({})).await;
    assert!(cluster[0].process().ended().await.success());
}

#[tokio::test]
async fn lists_hold_only_the_virtual_hosts_that_a_user_may_see() {
    let (_cluster, api) = single_node().await;
    for vhost in ["ours", "theirs"] {
        api.put(&format!("vhosts/{vhost}"), json!({})).await;
        api.put(&format!("queues/{vhost}/q"), json!({})).await;
        api.put(&format!("vhost-limits/{vhost}/max-queues"), json!({ "value": 9 })).await;
        for tier in ["policies", "operator-policies"] {
            api.put(&format!("{tier}/{vhost}/p"), json!({ "pattern": "", "definition": { "max-length": 9 } })).await;
        }
    }
    let user = user_with_tag(&api, "policymaker", "ours").await;
    for list in ["queues", "exchanges", "bindings", "policies", "operator-policies", "parameters", "vhost-limits"] {
        let rows = user.get(list).await;
        let vhosts: BTreeSet<_> = rows.as_array().unwrap().iter().map(|row| row["vhost"].as_str().unwrap()).collect();
        assert_eq!(vhosts, ["ours"].into(), "{list}");
    }
    assert_eq!(user.get("vhosts?columns=name").await, json!([{ "name": "ours" }]));
    let monitor = user_with_tag(&api, "monitoring", "ours").await;
    assert_eq!(column(&monitor.get("vhosts").await, "name"), json!(["/", "ours", "theirs"]));
}
