//! One stream type for every kind of connection.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

/// How long a client gets to close its end, once the server has closed its own.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// An established connection. Written bytes may wait in a buffer until the stream is flushed.
#[expect(missing_docs, reason = "each variant's name says what it is")]
pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
    Private(UnixStream),
    Memory(DuplexStream),
}

/// Calls a method on whichever stream the enum holds.
macro_rules! forward {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Tls(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Private(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Memory(stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl Stream {
    /// Whether the client has closed its end, even if some of what it sent is still unread.
    pub fn has_closed(&self) -> bool {
        let readiness = match self {
            Self::Plain(socket) => socket.ready(Interest::READABLE).now_or_never(),
            Self::Tls(stream) => stream.get_ref().0.ready(Interest::READABLE).now_or_never(),
            Self::Private(socket) => socket.ready(Interest::READABLE).now_or_never(),
            Self::Memory(_) => None,
        };
        matches!(readiness, Some(Ok(readiness)) if readiness.is_read_closed())
    }

    /// Closes the connection cleanly: ends the output, and discards input until the client closes too.
    ///
    /// A socket that is closed while input arrives is reset. The client then gets an error from its next write, and may
    /// lose what it has yet to read.
    pub async fn close(mut self) {
        let closing = async {
            self.shutdown().await?;
            tokio::io::copy(&mut self, &mut tokio::io::sink()).await
        };
        // However this ends, all that is left to do is to drop the socket.
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self::Tls(stream) = &mut *self else { return forward!(self.poll_read(cx, buffer)) };
        // TLS yields one record for each read, but callers treat a read as a batch, so this reads all that is ready.
        // The next call reports an end of stream or an error again.
        let mut filled = buffer.filled().len();
        ready!(Pin::new(&mut *stream).poll_read(cx, buffer))?;
        while buffer.filled().len() > filled && buffer.remaining() > 0 {
            filled = buffer.filled().len();
            let _ = Pin::new(&mut *stream).poll_read(cx, buffer);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(cx))
    }
}
