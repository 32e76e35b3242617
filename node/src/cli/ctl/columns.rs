//! `rabbitmqctl`'s columns, and where the API has each.

use itertools::Itertools;
use reqwest::Method;
use serde_json::Value;

use super::Ctl;
use crate::cli::exit::Exit;

/// One kind of list. Each column is a name, or `name=field` or `name=field/inner` if the API has it elsewhere.
pub(super) struct Listing {
    /// The columns that are shown by default.
    pub(super) usual: &'static str,
    /// The columns that can also be asked for.
    pub(super) others: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Column {
    name: &'static str,
    source: &'static str,
}

/// The columns to show.
pub(super) struct Columns(Vec<Column>);

impl Listing {
    pub(super) const fn of(usual: &'static str) -> Self {
        Self { usual, others: "" }
    }

    pub(super) fn usual(&self) -> Columns {
        Columns(parse(self.usual).collect())
    }

    /// The columns that were `asked` for, or the default ones. Names may be separated by commas or spaces.
    pub(super) fn choose(&self, asked: &[String]) -> anyhow::Result<Columns> {
        let known = || parse(self.usual).chain(parse(self.others));
        let names = asked.iter().flat_map(|names| names.split([',', ' '])).filter(|name| !name.is_empty());
        let find = |name| {
            known().find(|column| column.name == name).ok_or_else(|| {
                let known = known().map(|column| column.name).sorted().join(", ");
                Exit::Usage.because(format_args!("there is no column '{name}'; the columns are {known}"))
            })
        };
        let chosen: Vec<_> = names.unique().map(find).try_collect()?;
        Ok(if chosen.is_empty() { self.usual() } else { Columns(chosen) })
    }
}

fn parse(columns: &'static str) -> impl Iterator<Item = Column> {
    columns.split_whitespace().map(|column| {
        let (name, source) = column.split_once('=').unwrap_or((column, column));
        Column { name, source }
    })
}

impl Ctl {
    /// Prints the list at `path`.
    pub(super) async fn list(&self, path: &[&str], columns: &Columns) -> anyhow::Result<()> {
        self.show(&self.api.get::<Vec<Value>>(path).await?, columns)
    }

    /// Fetches a list that may be long, with only the fields of these columns and those in `also`.
    pub(super) async fn fetch(&self, path: &[&str], columns: &Columns, also: &[&str]) -> anyhow::Result<Vec<Value>> {
        let fields = columns.0.iter().filter_map(|column| column.source.split('/').next());
        let fields = fields.chain(also.iter().copied()).unique().join(",");
        self.api.send(self.api.request(Method::GET, path)?.query(&[("columns", fields)])).await
    }

    pub(super) fn show(&self, rows: &[Value], Columns(columns): &Columns) -> anyhow::Result<()> {
        let cells = |row| columns.iter().map(|column| (column.name, column.cell(row, self.output.is_json()))).collect();
        let rows: Vec<Value> = rows.iter().map(cells).collect();
        self.output.table(&columns.iter().map(|column| column.name).collect_vec(), &rows)
    }
}

impl Column {
    fn cell(self, row: &Value, as_json: bool) -> Value {
        let value = self.source.split('/').fold(row, |value, field| &value[field]);
        match self.name {
            // These are JSON text in `rabbitmqctl`, even within JSON.
            "definition" | "value" | "limits" => value.to_string().into(),
            "arguments" | "client_properties" | "effective_policy_definition" if !as_json && !value.is_null() => {
                erlang_term(value).into()
            }
            _ => value.clone(),
        }
    }
}

/// Formats a value as an Erlang term, which is how scripts expect a table of arguments.
fn erlang_term(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let pair =
                |(name, value): (&String, _)| format!("{{{},{}}}", Value::from(name.as_str()), erlang_term(value));
            format!("[{}]", fields.iter().map(pair).format(","))
        }
        Value::Array(items) => format!("[{}]", items.iter().map(erlang_term).format(",")),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const LISTING: Listing = Listing { usual: "name", others: "arguments queue_name=queue/name" };

    #[test]
    fn columns_come_in_the_order_asked_for_and_as_rabbitmqctl_writes_them() {
        let row = json!({ "name": "a", "queue": { "name": "q" }, "arguments": { "x-max-length": 5, "x-type": "b" } });
        let Columns(columns) = LISTING.choose(&["queue_name,".into(), "arguments".into()]).unwrap();
        let cells = columns.iter().map(|column| column.cell(&row, false)).collect_vec();
        assert_eq!(cells, ["q", r#"[{"x-max-length",5},{"x-type","b"}]"#]);
    }

    #[test]
    fn an_unknown_column_is_told_the_known_ones() {
        let error = LISTING.choose(&["nme".into()]).err().unwrap();
        assert_eq!(error.to_string(), "there is no column 'nme'; the columns are arguments, name, queue_name");
    }
}
