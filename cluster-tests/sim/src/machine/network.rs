//! Connections between machines. As with TCP, bytes arrive in order, late or never, but none is skipped.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rand::random_range;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::sleep;
use warren_raft::Socket;

use super::system;

const PORT: u16 = 25672;
/// How soon a dial that got no answer is repeated.
const REDIAL_INTERVAL: Duration = Duration::from_secs(1);

/// A fault that blocks traffic from the first machine to the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cut {
    /// Nothing arrives in that direction, on any connection.
    Bytes(usize, usize),
    /// Nothing moves on the connections that the first has dialled, as behind a firewall.
    Dialed(usize, usize),
}

#[derive(Clone, Default)]
pub(crate) struct Network(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// A connection is two pipes, whose numbers differ in the last bit. The even one leads from the dialer.
    pipes: BTreeMap<u64, Pipe>,
    next_pipe: u64,
    listeners: BTreeMap<usize, mpsc::UnboundedSender<SimSocket>>,
    faults: LinkFaults,
    bytes_carried: usize,
    carried_at: Duration,
}

#[derive(Default)]
struct LinkFaults {
    cuts: BTreeSet<Cut>,
    /// Machines without power, which do not even refuse a connection.
    powered_off: BTreeSet<usize>,
    /// The longest delay of what a machine sends.
    lags: BTreeMap<usize, Duration>,
    /// The bytes a second that each link of a machine carries, in each direction.
    capacities: BTreeMap<usize, u32>,
}

impl LinkFaults {
    fn lets_through(&self, from: usize, to: usize, is_from_dialer: bool) -> bool {
        let dialed = if is_from_dialer { Cut::Dialed(from, to) } else { Cut::Dialed(to, from) };
        let is_cut = self.cuts.contains(&Cut::Bytes(from, to)) || self.cuts.contains(&dialed);
        !is_cut && !self.powered_off.contains(&from) && !self.powered_off.contains(&to)
    }

    /// How many bytes can go from one machine to another in `time`. `None` is unlimited.
    fn capacity(&self, from: usize, to: usize, time: Duration) -> Option<usize> {
        let bytes_per_s = [from, to].iter().filter_map(|machine| self.capacities.get(machine)).min()?;
        usize::try_from((time * *bytes_per_s).as_secs()).ok()
    }

    fn lag(&self, from: usize) -> Duration {
        random_range(Duration::ZERO..=self.lags.get(&from).copied().unwrap_or(Duration::from_millis(3)))
    }
}

#[derive(Default)]
struct Pipe {
    from: usize,
    to: usize,
    /// The segments on their way, each with its arrival time. `None` marks the end of the stream.
    in_flight: VecDeque<(Duration, Option<Bytes>)>,
    arrived: BytesMut,
    has_ended: bool,
    reader: Option<Waker>,
}

impl Pipe {
    fn has_due(&self, now: Duration) -> bool {
        self.in_flight.front().is_some_and(|(due, _)| *due <= now)
    }

    /// Delivers what is due, up to `bytes_max`. Returns how many bytes were delivered.
    fn deliver(&mut self, now: Duration, bytes_max: usize) -> usize {
        let mut delivered = 0;
        while delivered < bytes_max
            && let Some((due, segment)) = self.in_flight.pop_front_if(|(due, _)| *due <= now)
        {
            match segment {
                Some(mut bytes) if !self.has_ended => {
                    let fitting = bytes.split_to(bytes.len().min(bytes_max - delivered));
                    delivered += fitting.len();
                    self.arrived.extend_from_slice(&fitting);
                    if !bytes.is_empty() {
                        self.in_flight.push_front((due, Some(bytes)));
                    }
                }
                _ => self.has_ended = true,
            }
            if let Some(reader) = self.reader.take() {
                reader.wake();
            }
        }
        delivered
    }
}

impl Network {
    /// Delivers what is due on all links. The connections on a link share its capacity equally, as under TCP. Returns
    /// the links that are saturated.
    pub(crate) fn deliver_due(&self) -> Vec<(usize, usize)> {
        let State { pipes, faults, bytes_carried, carried_at, .. } = &mut *self.0.lock();
        let now = system::now();
        let elapsed = now.saturating_sub(std::mem::replace(carried_at, now));
        let mut links = BTreeMap::<_, Vec<_>>::new();
        for (number, pipe) in pipes {
            if pipe.has_due(now) && faults.lets_through(pipe.from, pipe.to, number % 2 == 0) {
                links.entry((pipe.from, pipe.to)).or_default().push(pipe);
            }
        }
        let mut saturated = Vec::new();
        for ((from, to), mut pipes) in links {
            let share = faults.capacity(from, to, elapsed).map_or(usize::MAX, |bytes| bytes.div_ceil(pipes.len()));
            for pipe in &mut pipes {
                *bytes_carried += pipe.deliver(now, share);
            }
            if pipes.iter().any(|pipe| pipe.has_due(now)) {
                saturated.push((from, to));
            }
        }
        saturated
    }

    pub(crate) fn bytes_carried(&self) -> usize {
        self.0.lock().bytes_carried
    }

    pub(crate) fn cut(&self, cuts: impl IntoIterator<Item = Cut>) {
        self.0.lock().faults.cuts.extend(cuts);
    }

    pub(crate) fn set_lag(&self, from: usize, lag_max: Duration) {
        self.0.lock().faults.lags.insert(from, lag_max);
    }

    pub(crate) fn set_capacity(&self, machine: usize, bytes_per_s: u32) {
        self.0.lock().faults.capacities.insert(machine, bytes_per_s);
    }

    /// Ends all cuts, lags and limits on capacity.
    pub(crate) fn end_faults(&self) {
        self.0.lock().faults.cuts.clear();
        self.end_slow_links();
    }

    /// Ends all lags and limits on capacity.
    pub(crate) fn end_slow_links(&self) {
        let faults = &mut self.0.lock().faults;
        faults.lags.clear();
        faults.capacities.clear();
    }

    /// Breaks about half of a machine's connections, and loses what was on its way in them.
    pub(crate) fn reset_some(&self, machine: usize) {
        let mut is_hit = false;
        for (number, pipe) in self.0.lock().pipes.iter_mut().filter(|(_, it)| it.from == machine || it.to == machine) {
            // Both pipes of a connection share one draw.
            if number % 2 == 0 {
                is_hit = rand::random();
            }
            if is_hit {
                pipe.in_flight = [(Duration::ZERO, None)].into();
            }
        }
    }

    /// Ends a machine's connections. If it has lost power, the others learn of that only when it is back.
    pub(crate) fn detach(&self, machine: usize, has_power: bool) {
        let mut state = self.0.lock();
        let listener = state.listeners.remove(&machine);
        if !has_power {
            state.faults.powered_off.insert(machine);
        }
        state.pipes.retain(|_, pipe| pipe.to != machine);
        for pipe in state.pipes.values_mut().filter(|pipe| pipe.from == machine) {
            pipe.in_flight.retain(|_| has_power);
            pipe.in_flight.push_back((Duration::ZERO, None));
        }
        // Unlock first: the listener may hold sockets, which lock the state when they are dropped.
        drop(state);
        drop(listener);
    }

    pub(crate) fn attach(&self, machine: usize) -> MachineNetwork {
        let (listener, incoming) = mpsc::unbounded_channel();
        let mut state = self.0.lock();
        state.listeners.insert(machine, listener);
        state.faults.powered_off.remove(&machine);
        MachineNetwork { network: self.clone(), machine, incoming: incoming.into() }
    }

    /// Opens a connection. Returns `None` while either direction is blocked.
    fn connect(&self, from: usize, to: usize) -> Option<io::Result<SimSocket>> {
        let mut state = self.0.lock();
        if !state.faults.lets_through(from, to, true) || !state.faults.lets_through(to, from, false) {
            return None;
        }
        let Some(listener) = state.listeners.get(&to).cloned() else {
            return Some(Err(io::ErrorKind::ConnectionRefused.into()));
        };
        let out = state.next_pipe;
        state.next_pipe += 2;
        state.pipes.insert(out, Pipe { from, to, ..Pipe::default() });
        state.pipes.insert(out + 1, Pipe { from: to, to: from, ..Pipe::default() });
        drop(state);
        // If the listener has gone, this drops its socket, which closes the connection.
        let _ = listener.send(SimSocket { network: self.clone(), out: out + 1, remote: from });
        Some(Ok(SimSocket { network: self.clone(), out, remote: to }))
    }
}

/// A machine as `--peers` lists it.
pub(crate) fn host_and_port(machine: usize) -> String {
    format!("n{machine}:{PORT}")
}

/// A machine's address, from the range that is reserved for documentation. No real socket is ever opened.
pub(crate) fn address(machine: usize) -> SocketAddr {
    ([192, 0, 2, u8::try_from(machine).expect("machines are few")], PORT).into()
}

/// The network as one process sees it.
pub(crate) struct MachineNetwork {
    network: Network,
    machine: usize,
    incoming: tokio::sync::Mutex<mpsc::UnboundedReceiver<SimSocket>>,
}

impl warren_raft::Network for MachineNetwork {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(address(self.machine))
    }

    fn answer(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async {
            Ok(Box::new(self.incoming.lock().await.recv().await.ok_or(io::ErrorKind::NetworkDown)?) as _)
        })
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let IpAddr::V4(ip) = address.ip() else { return Err(io::ErrorKind::NetworkUnreachable.into()) };
            let lag = self.network.0.lock().faults.lag(self.machine);
            sleep(lag).await;
            loop {
                match self.network.connect(self.machine, ip.octets()[3].into()) {
                    Some(socket) => return Ok(Box::new(socket?) as _),
                    None => sleep(REDIAL_INTERVAL).await,
                }
            }
        })
    }

    fn resolve<'a>(&'a self, peer: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        let machine = peer.strip_prefix('n').and_then(|peer| peer.split_once(':')?.0.parse().ok());
        Box::pin(async move { Ok(machine.map(address).or(peer.parse().ok()).into_iter().collect()) })
    }
}

/// One end of a connection. Writes never wait: HTTP/2's windows bound what is on its way.
struct SimSocket {
    network: Network,
    /// The number of the pipe that this end writes to. It reads from pipe `out ^ 1`.
    out: u64,
    remote: usize,
}

impl SimSocket {
    fn send(&self, segment: Option<Bytes>) {
        let State { pipes, faults, .. } = &mut *self.network.0.lock();
        if let Some(pipe) = pipes.get_mut(&self.out) {
            pipe.in_flight.push_back((system::now() + faults.lag(pipe.from), segment));
        }
    }
}

impl Socket for SimSocket {
    fn remote(&self) -> Option<SocketAddr> {
        Some(address(self.remote))
    }
}

impl AsyncRead for SimSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut state = self.network.0.lock();
        let pipe = state.pipes.get_mut(&(self.out ^ 1)).ok_or(io::ErrorKind::ConnectionReset)?;
        if pipe.arrived.is_empty() && !pipe.has_ended {
            pipe.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        buffer.put_slice(&pipe.arrived.split_to(pipe.arrived.len().min(buffer.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SimSocket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.send(Some(Bytes::copy_from_slice(bytes)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send(None);
        Poll::Ready(Ok(()))
    }
}

impl Drop for SimSocket {
    fn drop(&mut self) {
        self.send(None);
        self.network.0.lock().pipes.remove(&(self.out ^ 1));
    }
}
