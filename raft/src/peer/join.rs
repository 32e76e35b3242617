//! Gets a node with an empty data directory into a cluster, by the decisions of `bootstrap`.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use warren_proto::peer::JoinReply;

use super::Transport;
use super::bootstrap::{self, BootstrapStep};
use super::hello::PeerHello;
use super::transport::CONNECT_LIMIT;
use crate::StartError;
use crate::identity::ClusterInfo;

const POLL: Duration = Duration::from_millis(20);
/// How long an empty node listens before it may bootstrap. Members keep calling the address of a member that is down,
/// so a wiped node hears from them in this time, even if it lists none of them.
pub(super) const LISTEN_FIRST: Duration = Duration::from_millis(700);
/// The same for three or more empty nodes together. The longer time also covers members of release 0.1.0, which call
/// only twice a second, and so many nodes are hardly wiped at once in the middle of an upgrade.
const LISTEN_FIRST_TOGETHER: Duration = Duration::from_millis(300);
/// Nodes start at about the same time, so only a wait that is longer than this is logged.
const QUIET_PERIOD: Duration = Duration::from_secs(5);
/// A member with this node's name that stays up for this long is a different node. Before that, it may be this node's
/// own old disk, whose silence the others have yet to notice.
const NAME_CONFLICT_LIMIT: Duration = Duration::from_secs(3);

enum JoinOutcome {
    Accepted(Box<PeerHello>),
    NameConflict { answers: bool },
    NoAnswer,
}

impl Transport {
    /// Waits until this node has bootstrapped a cluster with others, or has been admitted to one.
    pub(crate) async fn join_or_bootstrap(&self) -> Result<ClusterInfo, StartError> {
        let began = Instant::now();
        let mut contested_since = None;
        loop {
            let met: Vec<_> = self.met.lock().iter().map(ToString::to_string).collect();
            let (listed, met) = tokio::join!(self.greet_all(&self.peers), self.greet_all(&met));
            let ours = self.own_hello();
            let nodes: BTreeSet<_> = listed.iter().flat_map(bootstrap::PeerAnswers::hellos).map(|it| it.node).collect();
            let listen_until = began + if nodes.len() >= 3 { LISTEN_FIRST_TOGETHER } else { LISTEN_FIRST };
            let reason = match bootstrap::next_step(&ours, &listed, &met, self.expect) {
                // A member may have called since this round began.
                BootstrapStep::Bootstrap(_) | BootstrapStep::Propose(_) if self.met.lock().len() > met.len() => None,
                BootstrapStep::Bootstrap(_) | BootstrapStep::Propose(_) if Instant::now() < listen_until => {
                    sleep_until(listen_until).await;
                    continue;
                }
                BootstrapStep::Bootstrap(membership) => return Ok(ClusterInfo::bootstrapped_by(membership)),
                BootstrapStep::Propose(initial_members) => {
                    self.propose(&initial_members);
                    None
                }
                BootstrapStep::Wait(reason) => Some(reason),
                BootstrapStep::Join(members) => {
                    self.propose(&[]);
                    let name = &ours.info.name;
                    let outcome = self.ask_to_join(&members).await;
                    let is_contested = matches!(outcome, JoinOutcome::NameConflict { answers: true });
                    if !is_contested {
                        contested_since = None;
                    } else if contested_since.is_none() {
                        contested_since = Some(Instant::now());
                    }
                    if contested_since.is_some_and(|since| since.elapsed() >= NAME_CONFLICT_LIMIT) {
                        return Err(StartError::NameTaken(name.clone()));
                    }
                    match outcome {
                        JoinOutcome::Accepted(member) => return Ok(cluster_info_from(*member, &ours)),
                        JoinOutcome::NameConflict { .. } => {
                            Some(format!("waiting to see whether the member {name:?} is gone"))
                        }
                        JoinOutcome::NoAnswer => Some(format!(
                            "waiting to join the cluster of {:?}, which needs a majority",
                            members[0].info.name
                        )),
                    }
                }
            };
            let is_quiet = began.elapsed() < QUIET_PERIOD;
            if !is_quiet && let Some(reason) = reason {
                self.warn_once(&reason);
            }
            sleep(if is_quiet { POLL } else { POLL * 10 }).await;
        }
    }

    /// Asks every member that might lead the root group to admit this node.
    async fn ask_to_join(&self, members: &[&PeerHello]) -> JoinOutcome {
        let me = self.own_hello().node;
        if let Some(&member) = members.iter().find(|member| member.membership.nodes.contains_key(&me)) {
            return JoinOutcome::Accepted(Box::new(member.clone()));
        }
        let voters = members.iter().flat_map(|member| member.membership.nodes.values()).filter(|info| info.voter);
        let addresses: BTreeSet<_> =
            voters.filter_map(|info| info.address).chain(members.iter().map(|hello| hello.address)).collect();
        let mut hello = self.hello();
        hello.cluster = members[0].cluster;
        let ask = async |address| {
            let reply = timeout(CONNECT_LIMIT, self.client(address).join(hello.clone())).await.ok()?.ok()?;
            let JoinReply { accepted, name_conflict } = reply.into_inner();
            match accepted.and_then(|member| self.parse_hello(&member, address).ok()) {
                Some(member) => Some(JoinOutcome::Accepted(Box::new(member))),
                None => name_conflict.map(|answers| JoinOutcome::NameConflict { answers }),
            }
        };
        let outcomes: FuturesUnordered<_> = addresses.into_iter().map(ask).collect();
        outcomes.filter_map(std::future::ready).next().await.unwrap_or(JoinOutcome::NoAnswer)
    }

    /// Fails if a listed peer is in another cluster. A cluster of one has data, and cannot join. Starting beside that
    /// peer would look as if it had.
    pub(crate) async fn refuse_other_cluster(&self) -> Result<(), StartError> {
        let listed = self.greet_all(&self.peers).await;
        let ours = self.own_hello().cluster;
        let mut hellos = listed.iter().flat_map(bootstrap::PeerAnswers::hellos);
        let foreign = hellos.find(|hello| hello.cluster.is_some() && hello.cluster != ours);
        match foreign {
            Some(foreign) => Err(StartError::StandsAlone(foreign.info.name.clone())),
            None => Ok(()),
        }
    }

    /// Greets every address that these peers stand for.
    async fn greet_all(&self, peers: &[String]) -> Vec<bootstrap::PeerAnswers> {
        let greet = async |address| (address, self.greet(address).await.map(|(_, hello)| hello));
        let list = async |peer: &String| {
            let answers = join_all(self.resolve(peer).await.into_iter().map(greet)).await;
            bootstrap::PeerAnswers { peer: peer.clone(), answers }
        };
        join_all(peers.iter().map(list)).await
    }
}

fn cluster_info_from(member: PeerHello, ours: &PeerHello) -> ClusterInfo {
    let PeerHello { cluster, initial_members, mut membership, format, .. } = member;
    membership.update_node_info(ours.node, &ours.info);
    ClusterInfo { cluster: cluster.unwrap_or_default(), initial_members, membership, format }
}
