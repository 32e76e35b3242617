//! The format that a node is bound to. Its files carry that version, and its peers must support it.

use std::io;

use crate::fs::mirrored::Format;
use crate::{FORMAT_VERSION, GroupId, Node};

impl Node {
    /// The format that all initial members supported, if this node has bootstrapped its cluster in this boot.
    pub fn bootstrap_format(&self) -> Option<u32> {
        self.identity.lock().bootstrap_format.map(|format| format.0)
    }

    /// Binds this node to a format for good. From now on no release that lacks the format starts on the data directory,
    /// and this node neither greets nor admits one. An admission that was under way has been proposed when the call
    /// returns.
    pub async fn raise_format(&self, version: u32) -> io::Result<()> {
        assert!(version <= FORMAT_VERSION, "this release does not read format {version}");
        let format = Format(version);
        if self.identity.lock().format < format {
            self.identity.update(move |identity| identity.format = identity.format.max(format)).await?;
        }
        self.log.raise_format(format);
        if let Some(root) = self.groups.replica(GroupId::ROOT) {
            drop(root.change_lock.lock().await);
        }
        Ok(())
    }
}
