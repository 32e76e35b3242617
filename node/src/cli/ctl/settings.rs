//! Changing the settings of a running node. A change lasts until the node restarts.

use serde_json::{Value, json};

use super::Ctl;
use crate::cli::exit::Exit;
use crate::config::Size;

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the verbs of rabbitmqctl")]
pub(super) enum Verb {
    /// Change how much the node logs: error, warn, info, debug or trace
    SetLogLevel { level: String },
    /// Change the memory alarm's threshold: a share of the memory such as 0.6, or `absolute` and a size
    SetVmMemoryHighWatermark {
        #[arg(required = true, num_args = 1..=2)]
        threshold: Vec<String>,
    },
    /// Change the disk alarm's threshold: a size, or `mem_relative` and a multiple of the memory
    SetDiskFreeLimit {
        #[arg(required = true, num_args = 1..=2)]
        threshold: Vec<String>,
    },
}

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        let settings = match self {
            Self::SetLogLevel { level } => json!({ "log_level": level }),
            Self::SetVmMemoryHighWatermark { threshold } => match &threshold[..] {
                [mode, size] if mode == "absolute" => json!({ "memory_bytes_max": bytes(size)? }),
                [share] => json!({ "memory_bytes_max": share_of_memory(share, 1.0)? }),
                _ => return Err(Exit::Usage.because("give a share of the memory, or `absolute` and a size")),
            },
            Self::SetDiskFreeLimit { threshold } => match &threshold[..] {
                [mode, share] if mode == "mem_relative" => {
                    json!({ "disk_free_bytes_min": share_of_memory(share, f64::MAX)? })
                }
                [size] => json!({ "disk_free_bytes_min": bytes(size)? }),
                _ => return Err(Exit::Usage.because("give a size, or `mem_relative` and a multiple of the memory")),
            },
        };
        ctl.api.put(&["node", "settings"], &settings).await?;
        ctl.output.info("The setting is changed until the node restarts.")
    }
}

fn bytes(size: &str) -> anyhow::Result<u64> {
    size.parse().map(|Size(bytes)| bytes).map_err(|error| Exit::Usage.because(error))
}

fn share_of_memory(text: &str, max: f64) -> anyhow::Result<Value> {
    let share = text.parse::<f64>().ok().filter(|share| (0.0..=max).contains(share));
    let share = share.ok_or_else(|| Exit::Usage.because(format_args!("'{text}' is not a share such as 0.6")))?;
    Ok(json!({ "share_of_memory": share }))
}
