//! Definitions for the tests of what outlasts an upgrade.

use serde_json::{Value, json};

use crate::Node;

/// One of every record that only an operator can make, all named `vhost`.
pub fn definitions(vhost: &str) -> Value {
    json!({
        "vhosts": [{ "name": vhost, "metadata": { "description": "a shop", "default_queue_type": "quorum" } }],
        "users": [{ "name": vhost, "password": "secret", "tags": ["policymaker"], "limits": { "max-channels": 7 } }],
        "permissions": [{ "user": vhost, "vhost": vhost, "configure": "^a", "write": "^b", "read": "^c" }],
        "topic_permissions": [{ "user": vhost, "vhost": vhost, "exchange": "amq.topic", "write": "^d", "read": "^e" }],
        "policies": [{ "vhost": vhost, "name": "short", "pattern": "", "definition": { "max-length": 5 } }],
        "parameters": [{ "vhost": vhost, "component": "vhost-limits", "name": "limits", "value": { "max-queues": 9 } }],
        "global_parameters": [{ "name": vhost, "value": [1, "two"] }],
        "queues": [{ "vhost": vhost, "name": "capped", "durable": true }],
    })
}

/// Checks that the [`definitions`] of this name have been imported, and that none is missing.
pub async fn expect_definitions(node: &Node, vhost: &str) {
    let own = node.api().as_user(vhost, "secret");
    assert_eq!(own.get("whoami").await["tags"], json!(["policymaker"]));
    assert_eq!(own.get(&format!("queues/{vhost}/capped")).await["effective_policy_definition"]["max-length"], 5);
    let stored = [
        ("vhosts/NAME", "/description", json!("a shop")),
        ("users/NAME", "/limits/max-channels", json!(7)),
        ("permissions/NAME/NAME", "/read", json!("^c")),
        ("topic-permissions/NAME/NAME", "/0/write", json!("^d")),
        ("vhost-limits/NAME", "/0/value/max-queues", json!(9)),
        ("global-parameters/NAME", "/value", json!([1, "two"])),
    ];
    for (path, field, expected) in stored {
        assert_eq!(node.api().get(&path.replace("NAME", vhost)).await.pointer(field), Some(&expected), "{path}");
    }
}
