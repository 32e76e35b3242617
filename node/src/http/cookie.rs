//! The cookie in which a browser keeps its ticket.
//!
//! It counts only in a request that has the header [`CONSOLE`]. No link or form can set a header, and no other site's
//! script may, since nothing here answers a preflight. So the cookie is of no use even to a page on another port of
//! this
//! host, which `SameSite` does not keep out.

use std::time::Duration;

use axum::http::header;
use sha2::{Digest, Sha256};

use super::Call;

/// Says that a request logs in by its cookie alone, and wants no dialog if that fails.
const CONSOLE: &str = "warren-console";

/// Browsers take a cookie with this prefix only from this very host, and only over TLS.
const SECURE_PREFIX: &str = "__Host-";

impl<Caller> Call<Caller> {
    pub(super) fn is_from_console(&self) -> bool {
        self.headers().contains_key(CONSOLE)
    }

    /// A browser may have one from a plain port, and another from one with TLS.
    pub(super) fn tokens(&self) -> Vec<&str> {
        let name = self.cookie_name();
        let lines = self.headers().get_all(header::COOKIE).iter().filter_map(|it| str::from_utf8(it.as_bytes()).ok());
        let cookies = lines.flat_map(|line| line.split(';')).filter_map(|cookie| cookie.trim().split_once('='));
        cookies.filter(|(it, _)| it.trim_start_matches(SECURE_PREFIX) == name).map(|(_, token)| token).collect()
    }

    /// The `Set-Cookie` that has the browser keep a ticket for so long.
    pub(super) fn cookie(&self, token: &str, life: Duration) -> String {
        // Where a proxy ends TLS, only the page's origin tells.
        let is_secure = self.peer().tls.is_some() || self.header("origin").is_some_and(|it| it.starts_with("https:"));
        let (prefix, secure) = if is_secure { (SECURE_PREFIX, "; Secure") } else { ("", "") };
        let (name, seconds) = (self.cookie_name(), life.as_secs());
        format!("{prefix}{name}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}")
    }

    /// Cookies know no ports, so two clusters on one host need a name each.
    fn cookie_name(&self) -> String {
        let digest = Sha256::digest(self.broker().cluster().name());
        format!("warren-{digest:.8x}")
    }
}
