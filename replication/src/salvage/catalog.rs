//! What is left of the catalog.

use warren_machine::catalog::{
    Catalog, Command, DEFAULT_VHOST, Home, Moves, QueueDeclaration, QueueRecord, Record, Role, VhostUpdate,
};
use warren_machine::{Boot, NodeId, Origin, QueueId, Table, Version};
use warren_raft::{GroupId, HistoryItem, MachineImage, SalvageReader, StorageError};

use crate::catalog::{Position, Replica};

/// Queues remember indexes of the catalog, perhaps later ones than could be read. The new catalog goes on from beyond.
const INDEX_MARGIN: u64 = 1 << 32;

pub(super) struct SalvagedCatalog {
    catalog: Catalog,
    index: u64,
}

impl SalvagedCatalog {
    pub(super) async fn read(reader: &mut SalvageReader) -> Result<Self, StorageError> {
        let mut replica = Replica::default();
        let replay = |item: HistoryItem<'_>| match item {
            HistoryItem::State(state) => Replica::from_checkpoint(state).map(|restored| replica = restored).is_ok(),
            HistoryItem::Entry(index, _) if index <= replica.position.index => true,
            HistoryItem::Entry(index, block) => replica.apply(index, block).is_ok(),
        };
        reader.follow(GroupId::ROOT, replay).await?;
        let Replica { mut catalog, position } = replica;
        // Some queues may be at a later version than the catalog could be read up to. The new node stands alone anyway.
        catalog.raise_version(Version::LATEST, &mut Vec::new());

        // Exclusive queues ended with their nodes. If nothing could be read, an arrival makes the default host.
        let owners: Vec<_> = catalog.queues().filter_map(|queue| queue.home.owner()).collect();
        let commands = owners.into_iter().map(Command::Disconnect);
        for command in commands.chain([Command::NodeStarted(Origin { node: NodeId(0), boot: Boot(1) })]) {
            let _ = catalog.apply(command, &mut Vec::new()); // A refusal means that there was nothing to do.
        }

        let is_nameless = |&id: &QueueId| id.0 > 0 && catalog.queue_by_id(id).is_none() && !catalog.was_deleted(id);
        let nameless: Vec<_> = reader.groups().into_iter().map(|group| QueueId(group.0)).filter(is_nameless).collect();
        if let Some(&last) = nameless.last() {
            let default_vhost = VhostUpdate { name: DEFAULT_VHOST.to_owned(), ..VhostUpdate::default() };
            let _ = catalog.apply(Command::PutVhost(default_vhost), &mut Vec::new()); // It is never refused.
            let known = catalog.records().filter(|record| !matches!(record, Record::LastQueueId(_)));
            let named = nameless.into_iter().map(stand_in).map(Record::Queue);
            catalog = Catalog::from_records(known.chain(named).chain([Record::LastQueueId(last)]));
        }
        Ok(Self { catalog, index: position.index })
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &QueueRecord> {
        self.catalog.queues()
    }

    /// The catalog of a cluster in which everything lives on `node`, and the index that it stands at.
    pub(super) fn moved_to(&self, node: NodeId) -> (u64, MachineImage) {
        let home = Home::Replicated(vec![node]);
        let records =
            self.catalog.records().filter(|record| !matches!(record, Record::NodeTable(_))).map(|mut record| {
                match &mut record {
                    Record::Queue(queue) => (queue.home, queue.moves) = (home.clone(), Moves::default()),
                    Record::Exchange(exchange) => exchange.delay = exchange.delay.as_ref().map(|_| home.clone()),
                    _ => {}
                }
                record
            });
        let position = Position { index: self.index + INDEX_MARGIN, ..Position::default() };
        (position.index, Replica { catalog: Catalog::from_records(records), position }.image())
    }
}

/// A record for a queue whose own is lost.
fn stand_in(id: QueueId) -> QueueRecord {
    let declaration = QueueDeclaration {
        vhost: DEFAULT_VHOST.to_owned(),
        name: format!("salvaged-{}", id.0),
        durable: true,
        auto_delete: false,
        arguments: Table::default(),
        settings: Box::default(),
        home: Home::Replicated(Vec::new()),
    };
    QueueRecord::new(id, declaration, Role::Named)
}
