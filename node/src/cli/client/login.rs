//! Finds the password for a command. It never has to be on the command line, which every user of a machine can read.

use std::io::{self, BufRead, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use console::Term;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::variable;
use crate::cli::exit::Exit;
use crate::text::read_text;

const PASSWORD_BYTES_MAX: u64 = 64 << 10;

/// A user name and a password. The type is not `Debug`, so that it cannot be printed by mistake.
#[derive(Clone)]
pub(in crate::cli) struct Login {
    pub(in crate::cli) user: String,
    pub(in crate::cli) password: String,
}

impl Login {
    /// Removes any user name and password from `url`, and finds what is missing in flags, variables or a prompt.
    pub(super) fn find(url: &mut Url, user: Option<&str>, password_file: Option<&Path>) -> anyhow::Result<Self> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = if url.username().is_empty() { user.unwrap_or("guest").to_owned() } else { decode(url.username()) };
        let written = url.password().map(decode);
        let _ = (url.set_username(""), url.set_password(None)); // They fail only for a URL that cannot have either.
        let password = match (written, password_file, variable("WARREN_PASSWORD")) {
            (Some(password), ..) | (None, None, Some(password)) => password,
            (None, Some(file), _) => first_line(&read_text(file).map_err(|error| Exit::NoInput.because(error))?),
            (None, None, None) if user == "guest" => "guest".to_owned(),
            (None, None, None) if io::stdin().is_terminal() => ask(&format!("Password of {user}: "))?,
            (None, None, None) => {
                return Err(Exit::Usage.because("the user needs a password: set WARREN_PASSWORD, or --password-file"));
            }
        };
        Ok(Self { user, password })
    }
}

/// Reads a password that was left out of a command: from a hidden prompt, or from the first line of standard input.
pub(in crate::cli) fn read_password() -> anyhow::Result<String> {
    let password = if io::stdin().is_terminal() {
        ask("Password: ")?
    } else {
        let mut line = String::new();
        let mut input = io::stdin().lock().take(PASSWORD_BYTES_MAX);
        input.read_line(&mut line).context("cannot read a password from standard input")?;
        ensure!(input.limit() > 0, Exit::Data.because("the password is longer than 64 KiB"));
        first_line(&line)
    };
    ensure!(!password.is_empty(), Exit::Data.because("no password was given, as an argument or on standard input"));
    Ok(password)
}

fn ask(prompt: &str) -> anyhow::Result<String> {
    let terminal = Term::stderr();
    terminal.write_str(prompt).and_then(|()| terminal.read_secure_line()).context("cannot ask for a password")
}

/// The first line, without a byte order mark or a line end.
fn first_line(text: &str) -> String {
    text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().to_owned()
}
