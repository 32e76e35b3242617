//! Definitions files: everything in the catalog, in RabbitMQ's format. They hold no messages.
//!
//! [`export`](mod@export) writes a file. To import one, [`plan`] parses it into steps, which needs no cluster. This
//! file turns each step into a catalog command. [`batches`] then tries all of the commands on a copy of the catalog, so
//! that a file with an error changes nothing, and applies them in batches of bounded size.

mod batches;
mod export;
mod plan;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Context;
use bytes::Bytes;
use serde::Serialize;
use warren_machine::catalog::{Catalog, Command, Limit, LimitScope, Refusal};
use warren_machine::placement::Locator;

use self::batches::{Batches, LabelledCommand};
pub(crate) use self::export::export;
use self::plan::{ImportStep, Plan};
use crate::blocking::run_blocking;
use crate::broker::{self, Broker, Error, ErrorKind, SYSTEM_USER};

/// Room for about 100,000 queues with their bindings, however the file is spaced.
pub(crate) const FILE_BYTES_MAX: usize = 64 << 20;

/// A part of a file that was not imported.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Skipped {
    item: String,
    reason: String,
}

/// Why an import has failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ImportError {
    /// No part of the file is in effect without the rest. If the cluster was unavailable, all of it may be.
    #[error(transparent)]
    Failed(#[from] Error),
    /// A large import has stopped between two of its batches, or does not know the outcome of one.
    #[error(
        "the import was cut short after {applied} of its {total} changes: {cause}; import the file again to finish it"
    )]
    CutShort { applied: usize, total: usize, cause: Box<Error> },
}

/// What to do about a queue or an exchange that already exists, and differs from the file's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnConflict {
    Refuse,
    Skip,
}

/// Imports a file in the name of `user`, into the virtual hosts that it names or all of it `into` one.
pub(crate) async fn import(
    broker: &Broker,
    user: &str,
    file: Bytes,
    into: Option<&str>,
) -> Result<Vec<Skipped>, ImportError> {
    import_with(broker, user, file, into.map(str::to_owned), OnConflict::Refuse).await
}

/// Imports a file as a node starts, and retries until the cluster has taken all of it.
///
/// A queue or an exchange that clients have since declared differently is skipped, because that must not keep a node
/// from starting again.
pub(crate) async fn load(broker: &Broker, path: &Path) -> anyhow::Result<()> {
    let file = Bytes::from(std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?);
    let skipped = loop {
        match import_with(broker, SYSTEM_USER, file.clone(), None, OnConflict::Skip).await {
            Err(ImportError::Failed(Error::Unavailable(cause))) => {
                tracing::warn!("the definitions are not imported yet: {cause}");
            }
            Err(ImportError::CutShort { cause, .. }) => {
                tracing::warn!("the definitions are not fully imported yet: {cause}");
            }
            outcome => break outcome.with_context(|| format!("cannot import {}", path.display()))?,
        }
    };
    for Skipped { item, reason } in skipped {
        tracing::warn!(item, reason, "left out of the definitions");
    }
    tracing::info!(file = %path.display(), "imported the definitions");
    Ok(())
}

async fn import_with(
    broker: &Broker,
    user: &str,
    file: Bytes,
    into: Option<String>,
    on_conflict: OnConflict,
) -> Result<Vec<Skipped>, ImportError> {
    let Plan { steps, mut skipped } = run_blocking(move || Plan::of(&file, into.as_deref())).await?;
    let mut commands = Vec::with_capacity(steps.len());
    for (item, step) in steps {
        let command = to_command(broker, step).await.map_err(|error| name_item(&item, error))?;
        commands.push(LabelledCommand { item, command });
        tokio::task::consume_budget().await;
    }
    let catalog = broker.snapshot().await?;
    let prepare = move || {
        if on_conflict == OnConflict::Skip {
            for LabelledCommand { item, .. } in commands.extract_if(.., |it| conflicts(&catalog, &it.command)) {
                skipped.push(Skipped { item, reason: "it exists, and differs".to_owned() });
            }
        }
        let mut all: Vec<_> = commands.iter().filter_map(|it| lift_queue_limit(&catalog, it)).collect();
        all.append(&mut commands);
        Batches::check(catalog, all).map(|batches| (batches, skipped))
    };
    let (batches, skipped) = run_blocking(prepare).await?;
    batches.apply(|commands| broker.administer_all(user, commands)).await?;
    Ok(skipped)
}

async fn to_command(broker: &Broker, step: ImportStep) -> Result<Command, Error> {
    let command = match step {
        ImportStep::Ready(command) => command,
        ImportStep::User(name, form) => form.command(broker, &name).await?,
        ImportStep::Exchange(vhost, spec) => Command::DeclareExchange(broker.exchange_record(&vhost, spec)?),
        ImportStep::Queue(vhost, spec) => {
            Command::DeclareQueue(broker.replicated_queue(&vhost, spec, Locator::Balanced, None).await?)
        }
    };
    broker::check_command(&command).map(|()| command)
}

fn conflicts(catalog: &Catalog, command: &Command) -> bool {
    matches!(catalog.preview(command), Some(Err(Refusal::Inequivalent(_) | Refusal::Locked { .. })))
}

/// If `labelled` changes a virtual host's limit on queues, the command that clears that limit. It goes first, so that
/// the old limit does not refuse the file's queues.
fn lift_queue_limit(catalog: &Catalog, labelled: &LabelledCommand) -> Option<LabelledCommand> {
    let Command::SetLimit { holder: holder @ LimitScope::Vhost(_), limit: Limit::Queues, .. } = &labelled.command
    else {
        return None;
    };
    if catalog.preview(&labelled.command).is_some() {
        return None;
    }
    let command = Command::SetLimit { holder: holder.clone(), limit: Limit::Queues, value: None };
    Some(LabelledCommand { item: labelled.item.clone(), command })
}

/// Puts an item's label before an error that it has caused. A failure of the cluster is returned unchanged.
fn name_item(item: &str, error: Error) -> Error {
    if error.kind() == ErrorKind::Failed {
        return error;
    }
    let cause = error.to_string();
    Error::Unacceptable(format!("{item}: {}", cause.trim_end().replace("\n\n", ": ")))
}
