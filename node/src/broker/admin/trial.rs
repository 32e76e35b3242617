//! Tries a command's patterns out before the catalog gets them.
//!
//! There they run under its lock, and a policy's runs on every node, against every name in its virtual host, while
//! publishes wait. Replicas must agree, so they cannot give up after some time. The node that takes the command can.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use warren_machine::catalog::{Catalog, Command, Pattern};

use super::NAME_BYTES_MAX;
use crate::broker::Error;

const ONE_NAME_MAX: Duration = Duration::from_millis(50);
/// For all policies of a command. It is well within the catalog's lease.
const ALL_NAMES_MAX: Duration = Duration::from_secs(1);

/// How many of a pattern's own characters get a sample.
const SAMPLES_MAX: usize = 16;

#[derive(Default)]
pub(super) struct Trial {
    /// Each with the virtual host whose names it will meet at once, if it is a policy's.
    patterns: Vec<(Pattern, Option<String>)>,
    /// By virtual host.
    names: BTreeMap<String, Vec<String>>,
}

impl Trial {
    /// `None` if the command brings nothing to try.
    pub(super) fn of(command: &Command, catalog: &Catalog) -> Option<Self> {
        let mut trial = Self::default();
        trial.add(command, catalog);
        trial.patterns.retain(|(pattern, _)| *pattern != Pattern::anything());
        let vhosts: BTreeSet<_> = trial.patterns.iter().filter_map(|(_, vhost)| vhost.as_ref()).collect();
        for vhost in vhosts.into_iter().filter_map(|name| catalog.vhost(name).ok()) {
            let names = trial.names.entry(vhost.name().to_owned()).or_default();
            names.extend(catalog.queues_in(vhost).map(|queue| queue.name.clone()));
            names.extend(vhost.exchanges().map(|exchange| exchange.name.clone()));
        }
        (!trial.patterns.is_empty()).then_some(trial)
    }

    /// This blocks its thread. It goes by the thread's own time, so a busy machine makes no pattern slow.
    pub(super) fn run(&self) -> Result<(), Error> {
        let mut spent = Duration::ZERO;
        for (pattern, vhost) in &self.patterns {
            let too_slow =
                |what| Error::invalid(format_args!("the pattern '{}' takes too long for {what}", pattern.as_str()));
            pattern.matches(""); // Compiles it.
            if samples(pattern).any(|name| time(|| _ = pattern.matches(name)) > ONE_NAME_MAX) {
                return Err(too_slow("a long name"));
            }
            let names = vhost.as_ref().and_then(|vhost| self.names.get(vhost));
            for name in names.into_iter().flatten() {
                spent += time(|| _ = pattern.matches(name));
                if spent > ALL_NAMES_MAX {
                    return Err(too_slow("the names in its virtual host"));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, command: &Command, catalog: &Catalog) {
        let mut add_permission = |patterns: &[&Pattern]| {
            self.patterns.extend(patterns.iter().map(|&pattern| (pattern.clone(), None)));
        };
        match command {
            Command::PutPermission(new) => add_permission(&[&new.configure, &new.write, &new.read]),
            Command::PutTopicPermission(new) => add_permission(&[&new.write, &new.read]),
            // A file of definitions brings the same policies at every start.
            Command::PutPolicy(new)
                if catalog.vhost(&new.vhost).ok().and_then(|it| it.policy(new.tier, &new.name)) != Some(new) =>
            {
                self.patterns.push((new.pattern.clone(), Some(new.vhost.clone())));
            }
            Command::DeclareQueue(new) => self.names.entry(new.vhost.clone()).or_default().push(new.name.clone()),
            Command::DeclareExchange(new) => self.names.entry(new.vhost.clone()).or_default().push(new.name.clone()),
            Command::Batch(commands) => commands.iter().for_each(|command| self.add(command, catalog)),
            _ => {}
        }
    }
}

/// Names of the greatest length that repeat one character. Those are what a pattern most often gets lost in.
fn samples(pattern: &Pattern) -> impl Iterator<Item = [u8; NAME_BYTES_MAX]> {
    let own: BTreeSet<_> = pattern.as_str().bytes().filter(u8::is_ascii_alphanumeric).collect();
    own.into_iter().take(SAMPLES_MAX).chain(*b"a0.-").map(|byte| [byte; NAME_BYTES_MAX])
}

fn time(work: impl FnOnce()) -> Duration {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let start = now();
    work();
    now().saturating_sub(start)
}
