//! The flags and verbs of `rabbitmqctl` that do not apply to Warren.

/// Scripts pass these flags to reach an Erlang node. They are accepted and ignored.
#[derive(Debug, clap::Args)]
pub(in crate::cli) struct ErlangFlags {
    #[arg(short, long, global = true, hide = true)]
    longnames: bool,
    #[arg(long, global = true, hide = true)]
    erlang_cookie: Option<String>,
}

/// What to do in place of a verb that is refused.
pub(in crate::cli) fn advice(verb: &str) -> Option<&'static str> {
    Some(match verb {
        "join_cluster" => "start the new node on an empty data directory, with --peers and the cluster's secret",
        "forget_cluster_node" => "use `warren cluster remove`",
        "stop_app" | "start_app" => "a node is one process; end it with `stop`, and start it with `warren serve`",
        "reset" | "force_reset" => "take the node out with `warren cluster remove`, and delete its data directory",
        "force_boot" | "force_standalone_khepri_boot" => {
            "nodes start in any order; if a majority is lost for good, see `warren recover --help`"
        }
        "change_cluster_node_type" => "every node keeps its data on disk",
        "rename_cluster_node" | "update_cluster_nodes" => "a node is known by its data directory, not by its name",
        "suspend_listeners" | "resume_listeners" => "use `warren cluster drain` and `undrain`",
        "list_unresponsive_queues" => "use `list_queues --offline`, or `warren cluster status`",
        "has_reached_target_cluster_size" => "use `await_online_nodes`",
        "sync_queue" | "cancel_sync_queue" | "remove_classic_queue_mirroring_from_policies" => {
            "every queue is replicated already, and mirroring keys do no harm"
        }
        "restart_vhost" | "reconcile_vhosts" => "a virtual host is a record, with no process to restart",
        "activate_free_disk_space_monitoring" | "deactivate_free_disk_space_monitoring" => {
            "free space is always watched; change the threshold with `set_disk_free_limit`"
        }
        "add_member" | "delete_member" | "grow" | "shrink" => {
            "replicas are placed automatically; set the policy key target-group-size, or use `warren cluster remove`"
        }
        "rotate_logs" => "logs go to standard error",
        "report" | "environment" | "schema_info" => "use `status`, `warren cluster status` and `export_definitions`",
        "list_node_auth_attempt_stats" => "failed logins are in the log",
        "list_deprecated_features" | "check_if_any_deprecated_features_are_used" => "no feature is deprecated",
        "encode" | "decode" | "encrypt_conf_value" | "decrypt_conf_value" | "list_ciphers" | "list_hashes" => {
            "keep secrets in variables, or in a file that only the node's user can read"
        }
        "eval" | "eval_file" | "exec" | "force_gc" => "it does not run on Erlang; use the management API",
        "autocomplete" => "use `warren completions`",
        _ => return None,
    })
}
