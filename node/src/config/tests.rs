use std::fs;

use super::*;

const EXAMPLE: &str = include_str!("../../../deploy/warren.toml");

fn from_file(text: &str) -> anyhow::Result<Config> {
    Config::resolve(Options::from_toml(text)?)
}

/// The example file, with its cluster settings uncommented and filled in.
fn example() -> String {
    let filled = EXAMPLE.replace("# cluster-secret = \"", "cluster-secret = \"as long as a secret has to be");
    filled.replace("# cluster = ", "cluster = ").replace("# peers = ", "peers = ")
}

#[test]
fn with_no_settings_a_node_is_a_single_node_on_loopback() {
    let config = from_file("").unwrap();
    assert_eq!([config.amqp, config.http].map(|address| address.to_string()), ["127.0.0.1:5672", "127.0.0.1:15672"]);
    assert_eq!((config.peering, config.body_bytes_max), (None, 16 * 1024 * 1024));
}

#[test]
fn the_example_has_no_peers_until_it_is_filled_in() {
    assert_eq!(from_file(EXAMPLE).unwrap().peering, None);
    assert_eq!(from_file(&example()).unwrap().peering.unwrap().peers.len(), 3);
}

#[test]
fn sizes_addresses_and_levels_may_be_written_as_people_write_them() {
    let config = from_file("memory-bytes-max = '2GB'\namqp = 'localhost:5673'\nlog-level = 'WARNING'").unwrap();
    assert_eq!((config.memory_bytes_max, config.log_level), (Some(2_000_000_000), LogLevel::Warn));
    assert_eq!(config.amqp.to_string(), "127.0.0.1:5673");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let windows = format!("\u{feff}{}", example().replace('\n', "\r\n"));
    assert_eq!(from_file(&windows).unwrap(), from_file(&example()).unwrap());
}

#[test]
fn the_error_for_a_utf16_file_names_the_encoding() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\u{feff}name = 'a'".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert!(data_dir_in(file.path()).unwrap_err().to_string().contains("UTF-16"));
}

#[test]
fn a_secret_in_a_file_loses_its_line_end_and_overrides_one_in_the_configuration() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in [" pass word ", " pass word \n", "\u{feff} pass word \r\n"] {
        fs::write(&file, text).unwrap();
        let given = Options { default_pass_file: Some(file.path().into()), ..Options::default() };
        let config = Config::resolve(given.or(Options::from_toml("default-pass = 'other'").unwrap())).unwrap();
        assert_eq!(config.default_user.unwrap().password.expose(), " pass word ");
    }
}

#[test]
fn a_node_with_no_peers_can_be_joined_only_with_a_secret_and_a_port_for_it() {
    let has_peering = |text: &str| from_file(text).unwrap().peering.is_some();
    let port = "cluster = '127.0.0.1:25672'\n";
    let secret = "cluster-secret = 'as long as a secret has to be'\n";
    assert_eq!([port, secret, &[port, secret].concat()].map(has_peering), [false, false, true]);
}

#[test]
fn what_is_given_overrides_the_file_setting_by_setting() {
    let given = Options { name: Some("given".into()), peers: Some(vec![String::new()]), ..Options::default() };
    let config = Config::resolve(given.or(Options::from_toml(&example()).unwrap())).unwrap();
    let peering = config.peering.unwrap();
    assert_eq!((config.name.as_str(), peering.peers), ("given", vec![]));
    assert_eq!(peering.listen.to_string(), "0.0.0.0:25672");
    assert_eq!(config.data_dir, Path::new("/var/lib/warren"));
}

#[test]
fn a_mistake_is_named_in_one_line() {
    let cases = [
        ("name = 'a'\ndata_dir = 'b'", "line 2: unknown key \"data_dir\"; did you mean \"data-dir\"?"),
        ("amqp-s = 'a'", "line 1: unknown key \"amqp-s\"; did you mean \"amqps\"?"),
        ("WARREN_LOG_LEVEL = 'info'", "line 1: unknown key \"WARREN_LOG_LEVEL\"; did you mean \"log-level\"?"),
        ("[queues]\nx = 1", "line 1: unknown key \"queues\"; the keys are the flags"),
        ("proxy-from = ['lb']", "line 1: \"lb\" is neither an IP address nor a block"),
        ("amqps = '0.0.0.0:5671'", "amqps and https need tls-cert and tls-key"),
        ("tls-cert = 'a'\ntls-key = 'b'", "there are TLS files but no port for TLS"),
        ("tls-client-cert = 'required'", "tls-client-cert and tls-login need tls-client-ca"),
        ("default-user = 'admin'", "default-user needs a password"),
        ("default-pass = 'a'\ndefault-pass-file = 'b'", "default-pass and default-pass-file are both set"),
        ("amqp = '5672'", "line 1: \"5672\" is not an address such as"),
        ("memory-bytes-max = '4 gigs'", "line 1: \"4 gigs\" is not a size such as"),
        ("unload-after-seconds = '1m'", "line 1: invalid type: string \"1m\", expected a whole number without quotes"),
        ("log-level = 'loud'", "line 1: \"loud\" is not one of the levels"),
        ("name = ''", "name must not be empty"),
        ("body-bytes-max = 536870913", "body-bytes-max must be from 1 to 536870912"),
        ("peers = ['n2']", "the peer \"n2\" is not of the form host:port"),
        ("peers = ['n2:25672']", "a node with peers needs the cluster's secret"),
    ];
    for (text, expected) in cases {
        let message = from_file(text).unwrap_err().to_string();
        assert!(message.starts_with(expected) && !message.contains('\n'), "{text:?} gave {message:?}");
    }
}

#[test]
fn the_secret_is_never_shown() {
    for line in [
        "default-pass = '314159'",
        "default-pass = 314159",
        "cluster-secret = '314159'",
        "cluster-secret = 314159",
        "cluster-secret = '314159",
        "secret = '314159'",
    ] {
        let shown = format!("{:?}", from_file(&format!("peers = ['n2:25672']\n{line}")));
        assert!(!shown.contains("314159"), "{shown}");
    }
}
