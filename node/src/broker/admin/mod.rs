//! Reads the catalog and changes it on behalf of operators. The caller checks that the user is allowed to.
//!
//! [`check_command`] refuses a command that is invalid whatever the catalog holds, using `policy` for the keys of
//! policies. [`Broker::administer`] then submits the command to the catalog's leader.

mod policy;

use std::fmt::Display;

use warren_machine::Version;
use warren_machine::catalog::{Budget, Catalog, Command, Done, LimitScope, Outcome, Refusal, Resource};

pub use self::policy::keys_without_a_feature;
use super::events::events_of;
use super::{Broker, Error, check_hash};
use crate::blocking::run_blocking;

/// The global parameter by which operators name the cluster.
pub const CLUSTER_NAME: &str = "cluster_name";

/// The longest name that AMQP can carry.
const NAME_BYTES_MAX: usize = 255;

impl Broker {
    /// Reads the catalog, once it is known to be current. Changes wait meanwhile, so `read` should be brief.
    pub async fn read<T>(&self, read: impl FnOnce(&Catalog) -> T) -> Result<T, Error> {
        loop {
            if let Some(catalog) = self.cluster.catalog() {
                return Ok(read(&catalog));
            }
            self.cluster.await_catalog().await?;
        }
    }

    /// A clone of the catalog, once it is known to be current. No change waits for a clone, so use this for slow work
    /// such as matching a pattern or going through a list.
    pub async fn snapshot(&self) -> Result<Catalog, Error> {
        self.read(Catalog::clone).await
    }

    /// Checks a command and applies it in the name of `user`. When this returns, the change is in effect on every node.
    pub async fn administer(&self, user: &str, command: Command) -> Result<Done, Error> {
        check_command(&command)?;
        if let Command::PutPolicy(policy) = &command {
            policy::refuse_missing_features(policy)?;
        }
        if let Command::Batch(commands) = command {
            return self.administer_all(user, commands).await?.map(|()| Done::Applied).map_err(|(_, error)| error);
        }
        let vhost = vhost_of(&command).to_owned();
        self.submit(user, command).await?.map_err(|refusal| Error::from_catalog(&vhost, refusal))
    }

    /// Applies all of these commands or none, as one catalog entry. They must have passed [`check_command`].
    ///
    /// The inner error is a refusal, with the index of the command that was refused.
    pub async fn administer_all(
        &self,
        user: &str,
        commands: Vec<Command>,
    ) -> Result<Result<(), (usize, Error)>, Error> {
        let vhosts: Vec<_> = commands.iter().map(|command| vhost_of(command).to_owned()).collect();
        Ok(self.submit(user, Command::Batch(commands)).await?.map(drop).map_err(|refusal| {
            let Refusal::InBatch { index, refusal } = refusal else {
                unreachable!("a batch is refused for one of its commands");
            };
            (index, Error::from_catalog(&vhosts[index], *refusal))
        }))
    }

    /// Applies `commands` to a copy of the catalog. Returns the first refusal, with the index of its command.
    pub(crate) fn find_refusal<'a>(
        mut catalog: Catalog,
        commands: impl Iterator<Item = &'a Command>,
    ) -> Option<(usize, Error)> {
        // One budget for all commands bounds the matching of policies, on which no refusal depends.
        let mut budget = Budget::default();
        let mut changes = Vec::new();
        for (index, command) in commands.enumerate() {
            if let Err(refusal) = catalog.apply_within(&mut budget, command.clone(), &mut changes) {
                return Some((index, Error::from_catalog(vhost_of(command), refusal)));
            }
            changes.clear();
        }
        None
    }

    /// A command that the local catalog refuses skips the log. One that is already in effect locally still goes through
    /// the log, because other nodes may not have applied it yet.
    async fn submit(&self, user: &str, mut command: Command) -> Result<Outcome, Error> {
        command.set_version(self.cluster.version());
        if policy::has_long_ttl(&command) {
            self.cluster.require(Version::V2, "a policy with a time to live of over ten years")?;
        }
        let catalog = self.snapshot().await?;
        let (preview, events, command) =
            run_blocking(move || (catalog.preview(&command), events_of(&command, &catalog), command)).await;
        let outcome = match preview {
            Some(refused @ Err(_)) => refused,
            _ => self.cluster.change(command).await?,
        };
        if outcome.is_ok() {
            for event in events {
                self.announce(user, event);
            }
        }
        Ok(outcome)
    }

    /// The name that operators have given the cluster, or else the name generated at its bootstrap.
    pub fn cluster_name(&self) -> String {
        let given = self.cluster.catalog().and_then(|it| Some(it.global_parameter(CLUSTER_NAME)?.as_str()?.to_owned()));
        given.unwrap_or_else(|| self.cluster.name().to_owned())
    }
}

/// Refuses a command that is invalid whatever the catalog holds.
pub fn check_command(command: &Command) -> Result<(), Error> {
    match command {
        Command::PutVhost(vhost) => check_name("the name of a virtual host", &vhost.name),
        Command::FirstUser(user) | Command::PutUser(user) => {
            check_name("the name of a user", &user.name)?;
            user.password.iter().flatten().try_for_each(check_hash).map_err(Error::Unacceptable)
        }
        Command::PutTopicPermission(permission) => check_length("the name of an exchange", permission.exchange.len()),
        Command::PutPolicy(policy) => {
            check_name("the name of a policy", &policy.name)?;
            policy::check(policy)
        }
        Command::PutGlobalParameter(parameter) if parameter.name == CLUSTER_NAME => {
            let name = parameter.value.as_str().ok_or_else(|| Error::invalid("cluster_name should be a string"))?;
            check_name("the name of the cluster", name)
        }
        Command::PutGlobalParameter(parameter) => check_name("the name of a parameter", &parameter.name),
        Command::DeclareQueue(queue) => check_name("the name of a queue", &queue.name),
        Command::DeclareExchange(exchange) => check_length("the name of an exchange", exchange.name.len()),
        Command::Bind { binding, .. } => {
            let (Resource::Queue(name) | Resource::Exchange(name)) = &binding.destination;
            check_name("the destination", name)?;
            check_length("a routing key", binding.key.len())
        }
        Command::Batch(commands) => commands.iter().try_for_each(check_command),
        _ => Ok(()),
    }
}

fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.is_empty() {
        return Err(Error::Unacceptable(format!("{what} cannot be empty")));
    }
    check_length(what, name.len())
}

fn check_length(what: &str, bytes: usize) -> Result<(), Error> {
    if bytes > NAME_BYTES_MAX {
        return Err(Error::Unacceptable(format!("{what} cannot be longer than {NAME_BYTES_MAX} bytes")));
    }
    Ok(())
}

/// The virtual host to name in the error if this command is refused.
fn vhost_of(command: &Command) -> &str {
    match command {
        Command::DeleteVhost(vhost)
        | Command::SetLimit { holder: LimitScope::Vhost(vhost), .. }
        | Command::DeletePermission { vhost, .. }
        | Command::DeleteTopicPermissions { vhost, .. }
        | Command::DeletePolicy { vhost, .. }
        | Command::DeleteExchange { vhost, .. } => vhost,
        Command::PutPermission(permission) => &permission.vhost,
        Command::PutTopicPermission(permission) => &permission.vhost,
        Command::PutPolicy(policy) => &policy.vhost,
        Command::DeclareQueue(queue) => &queue.vhost,
        Command::DeclareExchange(exchange) => &exchange.vhost,
        Command::Bind { binding, .. } | Command::Unbind { binding, .. } => &binding.vhost,
        _ => "",
    }
}

impl Error {
    /// An error in the words that RabbitMQ uses for an invalid policy or parameter.
    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self::Unacceptable(format!("Validation failed\n\n{reason}\n"))
    }
}
