//! Definitions files: everything in the catalog, in RabbitMQ's format. They hold no messages.
//!
//! A file is first read into a [`plan`], which needs no cluster. The plan then becomes one batch of commands, which the
//! catalog carries out whole or not at all.

mod export;
mod plan;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Context;
use bytes::Bytes;
use serde::Serialize;
use tokio::task::spawn_blocking;
use warren_machine::catalog::{Catalog, Command, Limit, LimitScope, Refusal};
use warren_machine::placement::Locator;

pub(crate) use self::export::export;
use self::plan::{ImportStep, Plan};
use crate::blocking::run_blocking;
use crate::broker::{self, Broker, Error, ErrorKind};

/// Room for about 100,000 queues with their bindings, however the file is spaced.
pub(crate) const FILE_BYTES_MAX: usize = 64 << 20;

/// A part of a file that was left out.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Skipped {
    item: String,
    reason: String,
}

/// What becomes of a queue or an exchange that exists already, and differs from the file's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnConflict {
    Refuse,
    Skip,
}

/// Imports a file, into the virtual hosts that it names or all of it `into` one.
pub(crate) async fn import(broker: &Broker, file: Bytes, into: Option<&str>) -> Result<Vec<Skipped>, Error> {
    import_with(broker, file, into.map(str::to_owned), OnConflict::Refuse).await
}

/// Imports a file as a node starts, once the cluster can be reached.
///
/// What clients have since declared differently stays as it is: that must not keep a node from starting again.
pub(crate) async fn load(broker: &Broker, path: &Path) -> anyhow::Result<()> {
    let file = Bytes::from(std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?);
    let skipped = loop {
        match import_with(broker, file.clone(), None, OnConflict::Skip).await {
            Err(Error::Unavailable(why)) => tracing::warn!("the definitions are not imported yet: {why}"),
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
    file: Bytes,
    into: Option<String>,
    on_conflict: OnConflict,
) -> Result<Vec<Skipped>, Error> {
    let planning = spawn_blocking(move || Plan::of(&file, into.as_deref()));
    let Plan { steps, mut skipped } = planning.await.expect("planning does not panic")?;
    let mut batch = Vec::with_capacity(steps.len());
    for (item, step) in steps {
        let command = resolve(broker, step).await.map_err(|error| name_item(&item, error))?;
        batch.push((item, command));
        tokio::task::consume_budget().await;
    }
    let catalog = broker.snapshot().await?;
    let prepare = move || {
        if on_conflict == OnConflict::Skip {
            let conflicts = batch.extract_if(.., |(_, command)| conflicts(&catalog, command));
            skipped.extend(conflicts.map(|(item, _)| Skipped { item, reason: "it exists, and differs".to_owned() }));
        }
        let lifted: Vec<_> =
            batch.iter().filter_map(|(item, it)| Some((item.clone(), lift_queue_limit(&catalog, it)?))).collect();
        let (items, commands): (Vec<_>, _) = lifted.into_iter().chain(batch).unzip();
        (items, commands, skipped)
    };
    let (items, commands, skipped) = run_blocking(prepare).await;
    broker.administer_all(commands).await?.map_err(|(index, error)| name_item(&items[index], error))?;
    Ok(skipped)
}

async fn resolve(broker: &Broker, step: ImportStep) -> Result<Command, Error> {
    let command = match step {
        ImportStep::Ready(command) => command,
        ImportStep::User(name, form) => form.command(broker, &name).await?,
        ImportStep::Exchange(vhost, spec) => Command::DeclareExchange(broker.exchange_record(&vhost, spec)?),
        ImportStep::Queue(vhost, spec) => {
            Command::DeclareQueue(broker.shared_queue(&vhost, spec, Locator::Balanced).await?)
        }
    };
    broker::check_command(&command).map(|()| command)
}

fn conflicts(catalog: &Catalog, command: &Command) -> bool {
    matches!(catalog.preview(command), Some(Err(Refusal::Inequivalent(_) | Refusal::Locked { .. })))
}

/// A limit on queues that the file replaces must not refuse the file's queues, so it is lifted first.
fn lift_queue_limit(catalog: &Catalog, command: &Command) -> Option<Command> {
    let Command::SetLimit { holder: holder @ LimitScope::Vhost(_), limit: Limit::Queues, .. } = command else {
        return None;
    };
    let changes = catalog.preview(command).is_none();
    changes.then(|| Command::SetLimit { holder: holder.clone(), limit: Limit::Queues, value: None })
}

/// Names the item that an error is the fault of, unless it is the cluster's.
fn name_item(item: &str, error: Error) -> Error {
    if error.kind() == ErrorKind::Failed {
        return error;
    }
    let cause = error.to_string();
    Error::Unacceptable(format!("{item}: {}", cause.trim_end().replace("\n\n", ": ")))
}
