//! The routes that stop this node, or change its settings until it restarts.

use serde::Deserialize;

use crate::config::{LogLevel, Size, check_disk_free_bytes_min};
use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::memory;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::post("/api/node/stop", Role::Administrator, stop),
        Route::put("/api/node/settings", Role::Administrator, change_settings),
    ]
}

/// Stops the node as a signal does. The answer is still sent, because the HTTP listener is the last thing to close.
async fn stop(request: Call) -> Reply {
    tracing::info!(user = request.user().name(), "asked to stop");
    request.process().stop.cancel();
    reply::done()
}

/// Settings that are left out stay as they are.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    log_level: Option<LogLevel>,
    memory_bytes_max: Option<Amount>,
    disk_free_bytes_min: Option<Amount>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected a size such as "2GB", or {"share_of_memory": 0.5}"#)]
enum Amount {
    Absolute(Size),
    Relative { share_of_memory: f64 },
}

impl Amount {
    #[expect(
        clippy::cast_precision_loss,
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is rough"
    )]
    fn bytes(self) -> Result<u64, Failure> {
        match self {
            Self::Absolute(Size(bytes)) => Ok(bytes),
            Self::Relative { share_of_memory: ..0.0 } => Err(Failure::bad_request("a share cannot be negative")),
            Self::Relative { share_of_memory } => {
                let total = memory::total().ok_or_else(|| Failure::bad_request("the node's memory is not known"))?;
                Ok((total as f64 * share_of_memory) as u64)
            }
        }
    }
}

async fn change_settings(mut request: Call) -> Reply {
    let Settings { log_level, memory_bytes_max, disk_free_bytes_min } = request.json().await?;
    let memory_bytes_max = memory_bytes_max.map(Amount::bytes).transpose()?;
    let disk_free_bytes_min = disk_free_bytes_min.map(Amount::bytes).transpose()?;
    if let Some(bytes) = disk_free_bytes_min {
        check_disk_free_bytes_min(bytes).map_err(|error| Failure::bad_request(error.to_string()))?;
    }
    let user = request.user().name();
    let level = log_level.map(tracing::field::debug);
    tracing::info!(user, log_level = level, memory_bytes_max, disk_free_bytes_min, "changing this node's settings");

    if let Some(level) = log_level {
        (request.process().set_log_level)(level);
    }
    if let Some(bytes) = memory_bytes_max {
        // Operators set 0 to hold all publishers.
        request.broker().observer().set_memory_bytes_max(bytes.max(1));
    }
    if let Some(bytes) = disk_free_bytes_min {
        request.broker().cluster().set_disk_free_bytes_min(bytes);
    }
    reply::done()
}
