//! The sockets in the data directory. Whoever can open one could read all of the node's data anyway, and so needs no
//! password.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};

use tokio::net::{UnixListener, UnixStream};

/// The file name of the socket for the HTTP API.
pub const HTTP_SOCKET: &str = "warren.sock";
/// The file name of the socket for AMQP.
pub const AMQP_SOCKET: &str = "amqp.sock";

/// A path to a Unix socket that is short enough for a socket address, which holds about a hundred bytes.
#[derive(Debug)]
pub struct SocketPath {
    path: PathBuf,
    /// If the direct path is too long, `path` leads through this open directory, under `/proc/self/fd`.
    _directory: Option<File>,
}

impl SocketPath {
    /// The path of the socket `name`. It is valid only in this process and while the value lives, so pass it by
    /// reference.
    pub fn of(data_dir: &Path, name: &str) -> io::Result<Self> {
        let path = data_dir.join(name);
        if SocketAddr::from_pathname(&path).is_ok() {
            return Ok(Self { path, _directory: None });
        }
        let directory = File::open(data_dir)?;
        let path = format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()).into();
        Ok(Self { path, _directory: Some(directory) })
    }
}

impl AsRef<Path> for SocketPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// A listening Unix socket, whose file is removed when it is dropped.
pub(super) struct PrivateSocket {
    listener: UnixListener,
    path: SocketPath,
}

impl PrivateSocket {
    /// The caller holds the directory's lock, so a socket that is there already was left by a node that was killed.
    pub(super) fn bind(path: SocketPath) -> io::Result<Self> {
        let _ = fs::remove_file(&path); // If the file is still there, binding reports it.
        let socket = Self { listener: UnixListener::bind(&path)?, path };
        fs::set_permissions(&socket.path, Permissions::from_mode(0o600))?;
        Ok(socket)
    }

    pub(super) fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<UnixStream>> {
        self.listener.poll_accept(cx).map_ok(|(socket, _)| socket)
    }
}

impl Drop for PrivateSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path); // The next start would remove it too.
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Listener;

    #[tokio::test]
    async fn a_socket_replaces_a_stale_one_and_works_however_long_its_path() {
        let root = tempfile::tempdir().unwrap();
        for directory in [root.path().to_owned(), root.path().join("d".repeat(200))] {
            fs::create_dir_all(&directory).unwrap();
            let [path, again] = [(); 2].map(|()| SocketPath::of(&directory, HTTP_SOCKET).unwrap());
            drop(UnixListener::bind(&path).unwrap());
            let mut listener = Listener::default();
            listener.add_private(again).unwrap();

            let _client = UnixStream::connect(&path).await.unwrap();
            assert!(listener.accept().await.establish().await.unwrap().1.is_operator());
            drop(listener);
            assert!(!directory.join(HTTP_SOCKET).exists());
        }
    }
}
