//! How a node with an empty data directory gets a cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use warren_proto::peer::Admission;

use super::Gateway;
use super::founding::{self, Step};
use super::gateway::CONNECT_LIMIT;
use super::greeting::Greeting;
use crate::StartError;
use crate::identity::Belonging;

const POLL: Duration = Duration::from_millis(20);
/// The members of a cluster keep calling the address of one that they miss. A node that has been wiped hears from them
/// in this time, even if it lists none of them.
pub(super) const LISTEN_FIRST: Duration = Duration::from_millis(700);
/// Nodes start at about the same time. A longer wait is worth a line in the log.
const PATIENCE: Duration = Duration::from_secs(5);
/// A member that has answered for this long is no former self of this node that the others have yet to miss.
const NAMESAKE_LIMIT: Duration = Duration::from_secs(3);

enum Verdict {
    Welcome(Box<Greeting>),
    Namesake { answers: bool },
    Silence,
}

impl Gateway {
    /// Waits until this node has founded a cluster with others, or has been let into one.
    pub(crate) async fn enter(&self) -> Result<Belonging, StartError> {
        let (began, mut contested_since) = (Instant::now(), None);
        loop {
            let met: Vec<_> = self.met.lock().iter().map(ToString::to_string).collect();
            let (listed, met) = tokio::join!(self.canvass(&self.peers), self.canvass(&met));
            let ours = self.greeting();
            let reason = match founding::step(&ours, &listed, &met, self.expect) {
                // A member may have called since this round began.
                Step::Found(_) | Step::Propose(_) if self.met.lock().len() > met.len() => None,
                Step::Found(_) | Step::Propose(_) if began.elapsed() < LISTEN_FIRST => {
                    sleep_until(began + LISTEN_FIRST).await;
                    continue;
                }
                Step::Found(roster) => return Ok(Belonging::founded_by(roster)),
                Step::Propose(founders) => {
                    self.propose(&founders);
                    None
                }
                Step::Wait(reason) => Some(reason),
                Step::Join(members) => {
                    self.propose(&[]);
                    let (name, verdict) = (&ours.card.name, self.apply(&members).await);
                    let is_contested = matches!(verdict, Verdict::Namesake { answers: true });
                    contested_since = is_contested.then(|| contested_since.unwrap_or_else(Instant::now));
                    if contested_since.is_some_and(|since| since.elapsed() >= NAMESAKE_LIMIT) {
                        return Err(StartError::NameTaken(name.clone()));
                    }
                    match verdict {
                        Verdict::Welcome(host) => return Ok(belonging_with(*host, &ours)),
                        Verdict::Namesake { .. } => Some(format!("waiting to see whether the member {name:?} is gone")),
                        Verdict::Silence => Some(format!(
                            "waiting to join the cluster of {:?}, which needs a majority",
                            members[0].card.name
                        )),
                    }
                }
            };
            let patient = began.elapsed() < PATIENCE;
            reason.filter(|_| !patient).inspect(|reason| self.complain(reason));
            sleep(if patient { POLL } else { POLL * 10 }).await;
        }
    }

    /// Asks every member that might lead.
    async fn apply(&self, members: &[&Greeting]) -> Verdict {
        let me = self.greeting().node;
        if let Some(&host) = members.iter().find(|member| member.roster.cards.contains_key(&me)) {
            return Verdict::Welcome(Box::new(host.clone()));
        }
        let voters = members.iter().flat_map(|member| member.roster.cards.values()).filter(|card| card.voter);
        let addresses: BTreeSet<_> =
            voters.filter_map(|card| card.address).chain(members.iter().map(|it| it.address)).collect();
        let mut hello = self.hello();
        hello.cluster = members[0].cluster;
        let ask = async |address| {
            let admission = timeout(CONNECT_LIMIT, self.client(address).join(hello.clone())).await.ok()?.ok()?;
            let Admission { welcome, namesake } = admission.into_inner();
            let host = welcome.and_then(|host| self.read_hello(&host, address).ok());
            host.map(Box::new).map(Verdict::Welcome).or(namesake.map(|answers| Verdict::Namesake { answers }))
        };
        let verdicts: FuturesUnordered<_> = addresses.into_iter().map(ask).collect();
        verdicts.filter_map(std::future::ready).next().await.unwrap_or(Verdict::Silence)
    }

    /// A node that has data and no fellows cannot join a cluster. Starting beside one would pass for having done so.
    pub(crate) async fn refuse_to_stand_apart(&self) -> Result<(), StartError> {
        let (listed, ours) = (self.canvass(&self.peers).await, self.greeting().cluster);
        let mut greetings = listed.iter().flat_map(founding::Listing::greetings);
        let stranger = greetings.find(|it| it.cluster.is_some() && it.cluster != ours);
        stranger.map_or(Ok(()), |stranger| Err(StartError::StandsAlone(stranger.card.name.clone())))
    }

    /// Greets every address that these peers stand for.
    async fn canvass(&self, peers: &[String]) -> Vec<founding::Listing> {
        let greet = async |address| (address, self.greet(address).await.map(|(_, greeting)| greeting));
        let list = async |peer: &String| {
            let answers = join_all(self.resolve(peer).await.into_iter().map(greet)).await;
            founding::Listing { peer: peer.clone(), answers }
        };
        join_all(peers.iter().map(list)).await
    }
}

fn belonging_with(host: Greeting, ours: &Greeting) -> Belonging {
    let Greeting { cluster, founders, mut roster, format, .. } = host;
    roster.introduce(ours.node, &ours.card);
    Belonging { cluster: cluster.unwrap_or_default(), founders, roster, format }
}
