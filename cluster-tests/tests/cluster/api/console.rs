//! What the web console needs of the API: logins by cookie, routing previews, live traces and the attention list.

use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use warren_cluster_tests::{Api, Cluster, eventually, in_time};

use super::{column, send, single_node, user_with_tag};

/// Sends a request, and returns its whole `Set-Cookie` header.
async fn set_cookie(login: RequestBuilder) -> String {
    let response = login.send().await.unwrap().error_for_status().unwrap();
    response.headers()["set-cookie"].to_str().unwrap().to_owned()
}

/// Logs in, and returns the cookie as a browser would send it back.
async fn log_in(api: &Api) -> String {
    set_cookie(api.request(Method::POST, "login")).await.split(';').next().unwrap().to_owned()
}

fn with_cookie(api: &Api, method: Method, path: &str, cookie: &str) -> RequestBuilder {
    api.anonymous(method, &format!("/api/{path}")).header("cookie", cookie).header("warren-console", "1")
}

async fn lets_in(api: &Api, cookie: &str) -> bool {
    let response = with_cookie(api, Method::GET, "whoami", cookie).send().await.unwrap();
    assert!(!response.headers().contains_key("www-authenticate"), "a browser would open a dialog");
    response.status().is_success()
}

#[tokio::test]
async fn a_login_holds_on_every_node_until_a_logout_a_new_password_or_its_users_deletion() {
    let cluster = Cluster::start().await;
    let api = cluster[0].api();
    let elsewhere = cluster[1].api();
    let user = user_with_tag(&api, "management", "%2F").await;
    let first = log_in(&user).await;
    let second = log_in(&user).await;
    assert!(lets_in(&elsewhere, &first).await);

    let cleared = set_cookie(with_cookie(&cluster[2].api(), Method::DELETE, "login", &first)).await;
    assert!(cleared.contains("=; Max-Age=0;"), "{cleared}");
    assert_eq!((lets_in(&elsewhere, &first).await, lets_in(&elsewhere, &second).await), (false, true));

    api.put("users/management", json!({ "password": "another" })).await;
    assert!(!lets_in(&elsewhere, &second).await);

    let third = log_in(&api.as_user("management", "another")).await;
    let record = api.get("users/management").await;
    api.delete("users/management").await;
    api.put("users/management", record).await;
    assert!(!lets_in(&elsewhere, &third).await, "it passed to a new user of the same name and password");
}

#[tokio::test]
async fn a_node_without_a_quorum_lets_an_operator_log_in() {
    let mut cluster = Cluster::start().await;
    cluster[1].kill().await;
    cluster[2].kill().await;
    cluster[0].await_health(503).await;
    assert!(lets_in(&cluster[0].api(), &log_in(&cluster[0].api()).await).await);
}

#[tokio::test]
async fn a_cookie_serves_only_the_console() {
    let (_cluster, api) = single_node().await;
    let plain = set_cookie(api.request(Method::POST, "login")).await;
    assert!(plain.ends_with("; HttpOnly; SameSite=Strict"), "{plain}");
    let proxied =
        api.request(Method::POST, "login").header("origin", "https://mq").header("sec-fetch-site", "same-origin");
    let secure = set_cookie(proxied).await;
    assert!(secure.starts_with("__Host-") && secure.ends_with("; Secure"), "{secure}");

    let cookie = log_in(&api).await;
    let refused = [
        (api.anonymous(Method::GET, "/api/whoami").header("cookie", &cookie), 401),
        (with_cookie(&api, Method::PUT, "queues/%2F/q", &cookie).header("sec-fetch-site", "same-site"), 403),
        (with_cookie(&api, Method::POST, "login", &cookie), 401),
        (with_cookie(&api, Method::GET, "whoami", &cookie).header("host", "page.example"), 401),
        (with_cookie(&api, Method::GET, "whoami", &cookie[..cookie.len() - 4]), 401),
        (with_cookie(&api, Method::GET, "whoami", &format!("{}AAAAAAAA", &cookie[..cookie.len() - 8])), 401),
    ];
    for (index, (request, status)) in refused.into_iter().enumerate() {
        assert_eq!(request.send().await.unwrap().status(), status, "request {index}");
    }
}

#[tokio::test]
async fn the_page_needs_no_login_and_may_load_only_its_own_files() {
    let (_cluster, api) = single_node().await;
    let page = api.anonymous(Method::GET, "/").send().await.unwrap().error_for_status().unwrap();
    assert!(page.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none';"));
    assert_eq!(api.anonymous(Method::GET, "/ui/..%2Flib.rs").send().await.unwrap().status(), 404);
}

#[tokio::test]
async fn the_routing_map_has_every_route_and_a_preview_only_those_that_a_message_would_take() {
    let (_cluster, api) = single_node().await;
    api.put("exchanges/%2F/shop", json!({ "type": "topic", "arguments": { "alternate-exchange": "amq.fanout" } }))
        .await;
    api.put("queues/%2F/paid", json!({ "arguments": { "x-dead-letter-exchange": "absent" } })).await;
    api.put("queues/%2F/rest", json!({})).await;
    api.post("bindings/%2F/e/shop/q/paid", json!({ "routing_key": "*.paid" })).await;
    api.post("bindings/%2F/e/amq.fanout/q/rest", json!({})).await;

    let map = api.get("routing/%2F?from=shop").await;
    assert_eq!(column(&map["nodes"], "name"), json!(["shop", "amq.fanout", "paid", "rest", "absent"]));
    assert_eq!(column(&map["nodes"], "type"), json!(["topic", "fanout", null, null, null]));
    assert_eq!(column(&map["edges"], "kind"), json!(["alternate", "binding", "binding", "dead_letter"]));

    let steps = async |key| api.post("exchanges/%2F/shop/route", json!({ "routing_key": key })).await["steps"].take();
    let step = |from, kind, to, name| json!({ "from": from, "kind": kind, "to": { "kind": to, "name": name } });
    assert_eq!(steps("eu.paid").await, json!([step("shop", "binding", "queue", "paid")]));
    let fallback =
        [step("amq.fanout", "binding", "queue", "rest"), step("shop", "alternate", "exchange", "amq.fanout")];
    assert_eq!(steps("eu.new").await, json!(fallback));
    assert_eq!(column(&api.get("queues").await, "messages"), json!([0, 0]));
}

/// The next event of a trace, or `None` if the trace ends first.
async fn next_event(trace: &mut Response) -> Option<Value> {
    let mut text = Vec::new();
    while text.trim_ascii().is_empty() || !text.ends_with(b"\n") {
        text.extend(trace.chunk().await.unwrap()?);
    }
    Some(serde_json::from_slice(&text).unwrap())
}

#[tokio::test]
async fn a_live_trace_shows_no_forged_event_feeds_no_other_queue_and_ends_with_its_login() {
    let (_cluster, api) = single_node().await;
    api.put("queues/%2F/q", json!({})).await;
    api.put("queues/%2F/bystander", json!({})).await;
    api.post("bindings/%2F/e/amq.rabbitmq.trace/q/bystander", json!({ "routing_key": "publish.#" })).await;
    api.post("bindings/%2F/e/amq.fanout/e/amq.rabbitmq.trace", json!({})).await;
    let cookie = log_in(&api).await;
    let request = with_cookie(&api, Method::POST, "trace/%2F", &cookie).json(&json!({ "pattern": "deliver.q" }));
    let mut trace = request.send().await.unwrap().error_for_status().unwrap();

    api.post("exchanges/%2F/amq.fanout/publish", json!({ "routing_key": "deliver.q", "payload": "forged" })).await;
    send(&api, "q", "hello").await;
    api.post("queues/%2F/q/get", json!({ "count": 1, "ackmode": "ack_requeue_false" })).await;
    let event = in_time("an event", next_event(&mut trace)).await.unwrap();
    assert_eq!([&event["event"], &event["queue"], &event["payload"]], ["deliver", "q", "hello"]);
    assert_eq!(api.get("queues/%2F/bystander").await["messages"], 0);

    set_cookie(with_cookie(&api, Method::DELETE, "login", &cookie)).await;
    assert_eq!(in_time("the end of the trace", next_event(&mut trace)).await, None);
    eventually("its queue to go", async || column(&api.get("queues").await, "name") == json!(["bystander", "q"])).await;
}

#[tokio::test]
async fn the_attention_list_has_only_the_troubled_queues_that_a_user_may_see() {
    let (cluster, api) = single_node().await;
    api.put("queues/%2F/stuck", json!({ "arguments": { "x-message-ttl": 0, "x-dead-letter-exchange": "absent" } }))
        .await;
    api.put("queues/%2F/unread", json!({})).await;
    api.put("queues/%2F/read", json!({})).await;
    let client = cluster[0].client().await;
    let _consumer = client.consume("read", 1).await;
    for queue in ["stuck", "unread", "read", "read"] {
        send(&api, queue, "hello").await;
    }
    let only = |name| json!({ "count": 1, "items": [{ "kind": "queue", "vhost": "/", "name": name, "messages": 1 }] });
    assert_eq!(api.get("attention").await["growing"], only("unread"));
    eventually("the dead letter to count as waiting", async || api.get("attention").await["waiting"] == only("stuck"))
        .await;

    api.put("vhosts/other", json!({})).await;
    let outsider = user_with_tag(&api, "management", "other").await.get("attention").await;
    assert_eq!([&outsider["growing"]["count"], &outsider["waiting"]["count"]], [0, 0]);
}
