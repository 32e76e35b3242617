//! Checks all commands of an import, and then applies them as catalog entries of bounded size.
//!
//! While a node applies one entry, no other change to the catalog gets through. So a large import is split, and other
//! changes can come between its batches. An import that fits one batch is applied whole or not at all.
//!
//! Every command of an import can be repeated without effect. So an import that is cut short is finished by running it
//! again.

use warren_machine::catalog::{Catalog, Command};

use super::{ImportError, name_item};
use crate::broker::{Broker, Error};

/// How many commands one catalog entry of an import may have.
const BATCH_COMMANDS_MAX: usize = 1000;
/// How many bytes they may take. A single command that is larger gets an entry to itself.
const BATCH_BYTES_MAX: usize = 256 << 10;

/// A command, with the label by which an error names the item of the file that it comes from.
pub(super) struct LabelledCommand {
    pub(super) item: String,
    pub(super) command: Command,
}

/// The commands of an import, which have passed the check, in order.
pub(super) struct Batches(Vec<Vec<LabelledCommand>>);

impl Batches {
    /// Tries `commands` on a copy of the catalog, and splits them if none is refused. This can take seconds.
    pub(super) fn check(catalog: Catalog, commands: Vec<LabelledCommand>) -> Result<Self, Error> {
        if let Some((index, error)) = Broker::find_refusal(catalog, commands.iter().map(|labelled| &labelled.command)) {
            return Err(name_item(&commands[index].item, error));
        }
        let mut batches = Vec::new();
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        for labelled in commands {
            let bytes = postcard::to_stdvec(&labelled.command).expect("a command can be encoded").len();
            let is_full = batch.len() == BATCH_COMMANDS_MAX || batch_bytes + bytes > BATCH_BYTES_MAX;
            if is_full && !batch.is_empty() {
                batches.push(batch);
                batch = Vec::new();
                batch_bytes = 0;
            }
            batch.push(labelled);
            batch_bytes += bytes;
        }
        batches.push(batch);
        Ok(Self(batches))
    }

    /// Passes one batch at a time to `submit`, which answers as [`Broker::administer_all`] does.
    ///
    /// A batch can still be refused, if somebody has changed the catalog since the check.
    pub(super) async fn apply<F>(self, mut submit: impl FnMut(Vec<Command>) -> F) -> Result<(), ImportError>
    where
        F: Future<Output = Result<Result<(), (usize, Error)>, Error>>,
    {
        let total = self.0.iter().map(Vec::len).sum();
        let is_split = self.0.len() > 1;
        let mut applied = 0;
        for batch in self.0 {
            let (items, commands): (Vec<_>, Vec<_>) = batch.into_iter().map(|it| (it.item, it.command)).unzip();
            let (cause, may_be_partial) = match submit(commands).await {
                Ok(Ok(())) => {
                    applied += items.len();
                    continue;
                }
                Ok(Err((index, refusal))) => (name_item(&items[index], refusal), applied > 0),
                // A batch that got no answer may still take effect.
                Err(unanswered) => (unanswered, is_split),
            };
            if may_be_partial {
                return Err(ImportError::CutShort { applied, total, cause: Box::new(cause) });
            }
            return Err(cause.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::future;

    use futures_util::FutureExt;
    use warren_machine::catalog::{Binding, GlobalParameter, Owner, Refusal, Resource, VhostUpdate};
    use warren_machine::{Table, Value};

    use super::*;

    fn label(commands: impl IntoIterator<Item = Command>) -> Vec<LabelledCommand> {
        let label = |(index, command)| LabelledCommand { item: format!("item {index}"), command };
        commands.into_iter().enumerate().map(label).collect()
    }

    fn bind(source: &str, key: usize) -> Command {
        let binding = Binding {
            vhost: "shop".to_owned(),
            source: source.to_owned(),
            destination: Resource::Exchange("amq.fanout".to_owned()),
            key: key.to_string().into_bytes(),
            arguments: Table::new(),
        };
        Command::Bind { binding, by: Owner::NOBODY }
    }

    /// A virtual host and its bindings: `count` commands in all.
    fn shop(count: usize) -> Vec<Command> {
        let vhost = Command::PutVhost(VhostUpdate { name: "shop".to_owned(), ..VhostUpdate::default() });
        [vhost].into_iter().chain((1..count).map(|key| bind("amq.direct", key))).collect()
    }

    fn binding_count(catalog: &Catalog) -> usize {
        catalog.vhost("shop").map_or(0, |vhost| vhost.bindings().count())
    }

    /// Imports into `catalog`, and returns the size of each entry. `before_batch` gets each batch's number, and may
    /// change the catalog or fail in place of the cluster.
    #[expect(clippy::result_large_err, reason = "the tests match on the error as an import returns it")]
    fn import(
        catalog: &mut Catalog,
        commands: Vec<Command>,
        before_batch: impl Fn(usize, &mut Catalog) -> Result<(), Error>,
    ) -> Result<Vec<usize>, ImportError> {
        let batches = Batches::check(catalog.clone(), label(commands))?;
        let mut sizes = Vec::new();
        let mut submit = |commands: Vec<Command>| {
            before_batch(sizes.len(), catalog)?;
            sizes.push(commands.len());
            Ok(match catalog.apply(Command::Batch(commands), &mut Vec::new()) {
                Ok(_) => Ok(()),
                Err(Refusal::InBatch { index, refusal }) => Err((index, Error::Unacceptable(format!("{refusal:?}")))),
                Err(other) => panic!("{other:?}"),
            })
        };
        batches.apply(|commands| future::ready(submit(commands))).now_or_never().unwrap()?;
        Ok(sizes)
    }

    fn fail_at(failing: usize) -> impl Fn(usize, &mut Catalog) -> Result<(), Error> {
        move |batch, _| if batch == failing { Err(Error::Unacceptable("no quorum".to_owned())) } else { Ok(()) }
    }

    #[test]
    fn no_entry_has_more_than_its_bound_of_commands_or_bytes() {
        let mut catalog = Catalog::default();
        assert_eq!(import(&mut catalog, shop(2500), |_, _| Ok(())).unwrap(), [1000, 1000, 500]);
        assert_eq!(binding_count(&catalog), 2499);

        let parameter = |kibibytes: usize| {
            let value = Value::Text(vec![b'x'; kibibytes << 10]);
            Command::PutGlobalParameter(GlobalParameter { name: kibibytes.to_string(), value })
        };
        let large = [300, 100, 101, 102].map(parameter).into();
        assert_eq!(import(&mut catalog, large, |_, _| Ok(())).unwrap(), [1, 2, 1]);
    }

    #[test]
    fn an_error_in_the_last_batch_changes_nothing() {
        let mut catalog = Catalog::default();
        let mut commands = shop(2500);
        commands.push(bind("typo", 0));
        let error = import(&mut catalog, commands, |_, _| Ok(())).unwrap_err();
        assert_eq!(error.to_string(), "item 2500: no exchange 'typo' in vhost 'shop'");
        assert_eq!(catalog.vhosts().count(), 0);
    }

    #[test]
    fn an_import_that_is_cut_short_says_so_and_the_next_one_finishes_it() {
        let mut catalog = Catalog::default();
        assert_eq!(
            import(&mut catalog, shop(2500), fail_at(2)).unwrap_err().to_string(),
            "the import was cut short after 2000 of its 2500 changes: no quorum; import the file again to finish it"
        );
        assert_eq!(binding_count(&catalog), 1999);

        import(&mut catalog, shop(2500), |_, _| Ok(())).unwrap();
        let mut uninterrupted = Catalog::default();
        import(&mut uninterrupted, shop(2500), |_, _| Ok(())).unwrap();
        assert!(catalog.records().eq(uninterrupted.records()));
    }

    #[test]
    fn only_an_import_of_several_batches_can_be_cut_short() {
        let error_of = |count| import(&mut Catalog::default(), shop(count), fail_at(0)).unwrap_err();
        assert!(matches!(error_of(1000), ImportError::Failed(_)));
        assert!(matches!(error_of(1001), ImportError::CutShort { applied: 0, total: 1001, .. }));
    }

    #[test]
    fn a_refusal_between_batches_names_its_item_and_does_not_pass_for_a_file_that_changed_nothing() {
        let delete_vhost = |batch, catalog: &mut Catalog| {
            if batch == 1 {
                catalog.apply(Command::DeleteVhost("shop".to_owned()), &mut Vec::new()).unwrap();
            }
            Ok(())
        };
        let error = import(&mut Catalog::default(), shop(1500), delete_vhost).unwrap_err();
        assert!(error.to_string().contains("cut short after 1000 of its 1500 changes: item 1000: NoVhost"), "{error}");
    }
}
