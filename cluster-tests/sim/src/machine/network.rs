//! Connections between machines, as TCP shows them: bytes arrive in order, late, or never, but none is skipped.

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
/// How soon a call that got no answer is repeated.
const REDIAL: Duration = Duration::from_secs(1);

/// An obstacle from one machine to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cut {
    /// Nothing arrives in that direction, on any connection.
    Bytes(usize, usize),
    /// Nothing moves on the connections that the first has dialled, as behind a firewall.
    Calls(usize, usize),
}

#[derive(Clone, Default)]
pub(crate) struct Network(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// A connection is two pipes, whose numbers differ in the last bit. The even one leads from the caller.
    pipes: BTreeMap<u64, Pipe>,
    next_pipe: u64,
    listeners: BTreeMap<usize, mpsc::UnboundedSender<End>>,
    weather: Weather,
    bytes_carried: usize,
}

#[derive(Default)]
struct Weather {
    cuts: BTreeSet<Cut>,
    /// Machines without power, which do not even refuse a call.
    dark: BTreeSet<usize>,
    /// The longest delay of what a machine sends.
    lags: BTreeMap<usize, Duration>,
}

impl Weather {
    fn lets_through(&self, from: usize, to: usize, is_from_caller: bool) -> bool {
        let calls = if is_from_caller { Cut::Calls(from, to) } else { Cut::Calls(to, from) };
        let is_cut = self.cuts.contains(&Cut::Bytes(from, to)) || self.cuts.contains(&calls);
        !is_cut && !self.dark.contains(&from) && !self.dark.contains(&to)
    }

    fn lag(&self, from: usize) -> Duration {
        random_range(Duration::ZERO..=self.lags.get(&from).copied().unwrap_or(Duration::from_millis(3)))
    }
}

#[derive(Default)]
struct Pipe {
    from: usize,
    to: usize,
    /// What is on its way, and when it is due. `None` is the end.
    flight: VecDeque<(Duration, Option<Bytes>)>,
    arrived: BytesMut,
    has_ended: bool,
    reader: Option<Waker>,
}

impl Network {
    /// Lets arrive what is due.
    pub(crate) fn carry(&self) {
        let (State { pipes, weather, bytes_carried, .. }, now) = (&mut *self.0.lock(), system::now());
        for (number, pipe) in pipes {
            if pipe.flight.is_empty() || !weather.lets_through(pipe.from, pipe.to, number % 2 == 0) {
                continue;
            }
            while let Some((_, segment)) = pipe.flight.pop_front_if(|(due, _)| *due <= now) {
                match segment {
                    Some(bytes) if !pipe.has_ended => {
                        *bytes_carried += bytes.len();
                        pipe.arrived.extend_from_slice(&bytes);
                    }
                    _ => pipe.has_ended = true,
                }
                pipe.reader.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    pub(crate) fn bytes_carried(&self) -> usize {
        self.0.lock().bytes_carried
    }

    pub(crate) fn cut(&self, cuts: impl IntoIterator<Item = Cut>) {
        self.0.lock().weather.cuts.extend(cuts);
    }

    pub(crate) fn set_lag(&self, from: usize, lag_max: Duration) {
        self.0.lock().weather.lags.insert(from, lag_max);
    }

    /// Ends all cuts and lags.
    pub(crate) fn mend(&self) {
        let weather = &mut self.0.lock().weather;
        weather.cuts.clear();
        weather.lags.clear();
    }

    pub(crate) fn mend_lags(&self) {
        self.0.lock().weather.lags.clear();
    }

    /// Breaks about half of a machine's connections, and loses what was on its way in them.
    pub(crate) fn reset_some(&self, machine: usize) {
        let mut is_hit = false;
        for (number, pipe) in self.0.lock().pipes.iter_mut().filter(|(_, it)| it.from == machine || it.to == machine) {
            is_hit = if number % 2 == 0 { rand::random() } else { is_hit };
            if is_hit {
                pipe.flight = [(Duration::ZERO, None)].into();
            }
        }
    }

    /// Ends a process's connections. Without power, the others learn of that only when it is back.
    pub(crate) fn unplug(&self, machine: usize, has_power: bool) {
        let mut state = self.0.lock();
        let listener = state.listeners.remove(&machine);
        state.weather.dark.extend((!has_power).then_some(machine));
        state.pipes.retain(|_, pipe| pipe.to != machine);
        for pipe in state.pipes.values_mut().filter(|pipe| pipe.from == machine) {
            pipe.flight.retain(|_| has_power);
            pipe.flight.push_back((Duration::ZERO, None));
        }
        drop((state, listener)); // In this order: it may hold calls, which lock the state as they end.
    }

    pub(crate) fn plug_in(&self, machine: usize) -> Plug {
        let (listener, calls) = mpsc::unbounded_channel();
        let mut state = self.0.lock();
        state.listeners.insert(machine, listener);
        state.weather.dark.remove(&machine);
        Plug { network: self.clone(), machine, calls: calls.into() }
    }

    /// Gives nothing while the call or its answer cannot get through.
    fn connect(&self, from: usize, to: usize) -> Option<io::Result<End>> {
        let mut state = self.0.lock();
        if !state.weather.lets_through(from, to, true) || !state.weather.lets_through(to, from, false) {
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
        let _ = listener.send(End { network: self.clone(), out: out + 1, remote: from }); // If not, it is closed.
        Some(Ok(End { network: self.clone(), out, remote: to }))
    }
}

/// A machine as `--peers` lists it.
pub(crate) fn host_and_port(machine: usize) -> String {
    format!("n{machine}:{PORT}")
}

/// From a range that is kept for examples. No real socket is ever opened.
pub(crate) fn address(machine: usize) -> SocketAddr {
    ([192, 0, 2, u8::try_from(machine).expect("machines are few")], PORT).into()
}

/// The network as one process sees it.
pub(crate) struct Plug {
    network: Network,
    machine: usize,
    calls: tokio::sync::Mutex<mpsc::UnboundedReceiver<End>>,
}

impl warren_raft::Network for Plug {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(address(self.machine))
    }

    fn answer(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async { Ok(Box::new(self.calls.lock().await.recv().await.ok_or(io::ErrorKind::NetworkDown)?) as _) })
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let IpAddr::V4(ip) = address.ip() else { return Err(io::ErrorKind::NetworkUnreachable.into()) };
            let lag = self.network.0.lock().weather.lag(self.machine);
            sleep(lag).await;
            loop {
                match self.network.connect(self.machine, ip.octets()[3].into()) {
                    Some(end) => return Ok(Box::new(end?) as _),
                    None => sleep(REDIAL).await,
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
struct End {
    network: Network,
    out: u64,
    remote: usize,
}

impl End {
    fn send(&self, segment: Option<Bytes>) {
        let State { pipes, weather, .. } = &mut *self.network.0.lock();
        if let Some(pipe) = pipes.get_mut(&self.out) {
            pipe.flight.push_back((system::now() + weather.lag(pipe.from), segment));
        }
    }
}

impl Socket for End {
    fn remote(&self) -> Option<SocketAddr> {
        Some(address(self.remote))
    }
}

impl AsyncRead for End {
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

impl AsyncWrite for End {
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

impl Drop for End {
    fn drop(&mut self) {
        self.send(None);
        self.network.0.lock().pipes.remove(&(self.out ^ 1));
    }
}
