//! What commands print. Users choose the names in it, so control characters are escaped before they reach a terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use comfy_table::{CellAlignment, Table, presets};
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::exit::Exit;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Formatter {
    #[default]
    #[value(alias = "plain", alias = "string")]
    Table,
    #[value(name = "pretty_table")]
    Aligned,
    Csv,
    Json,
}

/// How results are printed.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct Output {
    /// How to print results; a table is aligned on a terminal, and has tabs in a pipe
    #[arg(long, global = true, value_name = "FORMAT", default_value = "table")]
    formatter: Formatter,

    /// Print only results
    #[arg(short, long, global = true)]
    quiet: bool,

    /// Print only results, and no table headers
    #[arg(short, long, global = true)]
    silent: bool,

    /// Print no table headers
    #[arg(long, global = true)]
    no_table_headers: bool,
}

impl Output {
    pub(super) fn is_json(&self) -> bool {
        self.formatter == Formatter::Json
    }

    /// Whether only results are wanted.
    pub(super) fn is_quiet(&self) -> bool {
        self.quiet || self.silent
    }

    /// Says what is being done, unless only results are wanted.
    pub(super) fn info(&self, text: impl Display) -> anyhow::Result<()> {
        if self.is_quiet() || matches!(self.formatter, Formatter::Json | Formatter::Csv) {
            return Ok(());
        }
        line(text)
    }

    /// Prints these fields of each object.
    pub(super) fn table(&self, columns: &[&str], rows: &[Value]) -> anyhow::Result<()> {
        write(self.render(columns, rows, io::stdout().is_terminal()).as_bytes())
    }

    fn render(&self, columns: &[&str], rows: &[Value], on_terminal: bool) -> String {
        // As in `rabbitmqctl`, no rows have no header.
        let has_header = !(self.silent || self.no_table_headers || rows.is_empty());
        let header = has_header.then(|| columns.iter().map(|&column| column.to_owned()).collect_vec());
        let show = |value: &Value| {
            let text = printable(&cell(value));
            if self.formatter == Formatter::Csv && !value.is_number() { escape_formula(text) } else { text }
        };
        let body = rows.iter().map(|row| columns.iter().map(|&column| show(&row[column])).collect_vec());
        let lines = header.into_iter().chain(body);
        match self.formatter {
            Formatter::Json => {
                let pick = |row: &Value| columns.iter().map(|&name| (name, row[name].clone())).collect::<Value>();
                let objects = rows.iter().map(|row| format!("\n{}", json_line(&pick(row))));
                format!("[{}\n]\n", objects.format(","))
            }
            Formatter::Csv => {
                let quote = |cell: &String| format!("\"{}\"", cell.replace('"', "\"\""));
                lines.map(|cells| cells.iter().map(quote).join(",") + "\n").collect()
            }
            Formatter::Table if !on_terminal => lines.map(|cells| cells.join("\t") + "\n").collect(),
            Formatter::Table | Formatter::Aligned => {
                let mut table = Table::new();
                table.load_style(presets::NOTHING).add_rows(lines);
                for (column, &name) in table.column_iter_mut().zip(columns) {
                    column.set_padding((0, 2));
                    if rows.iter().any(|row| row[name].is_number()) {
                        column.set_cell_alignment(CellAlignment::Right);
                    }
                }
                if table.is_empty() { String::new() } else { table.trim_fmt() + "\n" }
            }
        }
    }
}

/// A value as a table shows it.
pub(super) fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(cell).format(", ")),
        Value::Bool(_) | Value::Number(_) | Value::Object(_) => value.to_string(),
    }
}

/// A spreadsheet computes a cell that starts like a formula, even in quotes. A leading apostrophe makes it text.
fn escape_formula(text: String) -> String {
    // Some spreadsheets skip spaces first, and some take the full-width forms too.
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}") } else { text }
}

/// Prints one line.
pub(super) fn line(text: impl Display) -> anyhow::Result<()> {
    write((printable(&text.to_string()) + "\n").as_bytes())
}

/// Prints a JSON document on one line.
pub(super) fn json(value: &impl Serialize) -> anyhow::Result<()> {
    write((json_line(&serde_json::to_value(value)?) + "\n").as_bytes())
}

/// Prints bytes unchanged, and flushes them.
pub(super) fn write(bytes: &[u8]) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| {
        let exit = if error.kind() == io::ErrorKind::BrokenPipe { Exit::BrokenPipe } else { Exit::Output };
        exit.because(format_args!("cannot write the output: {error}"))
    })
}

/// Prints a line on standard error, which keeps it out of the results.
pub(super) fn print_stderr(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string())); // There is nowhere else to say it.
}

/// The text, with control characters spelled out as in JSON.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' | '\n' | '\r' => shown.extend(character.escape_default()),
            // These ranges reverse the direction of writing, and could make one name look like another.
            _ if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
                let _ = write!(shown, "\\u{:04x}", u32::from(character)); // Writing to a string cannot fail.
            }
            _ => shown.push(character),
        }
    }
    shown
}

/// JSON leaves some control characters as they are. Escaping those too does not change its meaning.
fn json_line(value: &Value) -> String {
    printable(&value.to_string())
}

#[cfg(test)]
mod tests {
    use expect_test::expect;
    use serde_json::json;

    use super::*;

    const HOSTILE: &str = "a\tb\n\u{1b}[2J\u{9b}\u{202e}\"";

    fn render(output: &Output, on_terminal: bool) -> String {
        let rows = [
            json!({ "name": "注文", "messages": 1200, "tags": ["a", "b"], "unasked": 1 }),
            json!({ "name": HOSTILE, "messages": 7 }),
        ];
        output.render(&["name", "messages", "tags"], &rows, on_terminal)
    }

    #[test]
    fn a_terminal_gets_aligned_columns_and_no_control_characters() {
        expect![[r#"
            name                          messages  tags
            注文                              1200  [a, b]
            a\tb\n\u001b[2J\u009b\u202e"         7
        "#]]
        .assert_eq(&render(&Output::default(), true));
    }

    #[test]
    fn a_pipe_gets_one_line_for_each_row_and_one_tab_between_cells() {
        let rows = "注文\t1200\t[a, b]\na\\tb\\n\\u001b[2J\\u009b\\u202e\"\t7\t\n";
        assert_eq!(render(&Output::default(), false), format!("name\tmessages\ttags\n{rows}"));
        assert_eq!(render(&Output { silent: true, ..Output::default() }, false), rows);
        assert_eq!(Output::default().render(&["name"], &[], false), "");
    }

    #[test]
    fn csv_has_no_cell_that_a_spreadsheet_would_compute() {
        let names = ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "a=1"];
        let rows = names.map(|name| json!({ "name": name, "priority": -1 }));
        let output = Output { formatter: Formatter::Csv, silent: true, ..Output::default() };
        expect![[r#"
            "'=1+1","-1"
            "'+1","-1"
            "'-1","-1"
            "'@A1","-1"
            "' =1","-1"
            "\t=1","-1"
            "a=1","-1"
        "#]]
        .assert_eq(&output.render(&["name", "priority"], &rows, false));
    }

    #[test]
    fn json_keeps_every_character_and_shows_none_raw() {
        let text = render(&Output { formatter: Formatter::Json, ..Output::default() }, true);
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']));
        let expected = json!([
            { "name": "注文", "messages": 1200, "tags": ["a", "b"] },
            { "name": HOSTILE, "messages": 7, "tags": null },
        ]);
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), expected);
    }
}
