use super::*;

const EXAMPLE: &str = include_str!("../../../deploy/warren.toml");

fn from_file(text: &str) -> anyhow::Result<Config> {
    Config::resolve(Options::from_toml(text)?)
}

/// The example, with the secret that it leaves for its reader to fill in.
fn example() -> String {
    EXAMPLE.replace("# cluster-secret = ", "cluster-secret = ")
}

#[test]
fn with_no_settings_a_node_stands_alone_on_loopback() {
    let config = from_file("").unwrap();
    assert_eq!([config.amqp, config.http].map(|address| address.to_string()), ["127.0.0.1:5672", "127.0.0.1:15672"]);
    assert_eq!((config.peering, config.body_bytes_max), (None, 16 * 1024 * 1024));
}

#[test]
fn the_example_describes_a_node_of_a_cluster() {
    assert_eq!(from_file(&example()).unwrap().peering.unwrap().peers.len(), 3);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let windows = format!("\u{feff}{}", example().replace('\n', "\r\n"));
    assert_eq!(from_file(&windows).unwrap(), from_file(&example()).unwrap());
}

#[test]
fn what_is_given_overrides_the_file_setting_by_setting() {
    let given = Options { name: Some("given".into()), peers: Some(vec![String::new()]), ..Options::default() };
    let config = Config::resolve(given.or(Options::from_toml(EXAMPLE).unwrap())).unwrap();
    assert_eq!((config.name.as_str(), config.peering), ("given", None));
    assert_eq!(config.data_dir, Path::new("/var/lib/warren"));
}

#[test]
fn a_mistake_is_named_in_one_line() {
    let cases = [
        ("name = 'a'\ndata_dir = 'b'", "line 2: unknown field `data_dir`, expected one of `name`, `data-dir`"),
        ("amqp = '5672'", "line 1: invalid socket address"),
        ("log-level = 'loud'", "line 1: unknown variant `loud`"),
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
    for line in
        ["cluster-secret = '314159'", "cluster-secret = 314159", "cluster-secret = '314159", "secret = '314159'"]
    {
        let shown = format!("{:?}", from_file(&format!("peers = ['n2:25672']\n{line}")));
        assert!(!shown.contains("314159"), "{shown}");
    }
}
