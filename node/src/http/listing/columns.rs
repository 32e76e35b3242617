//! The parts of an object that a query names, by paths such as `message_stats.publish_details.rate`.

use serde_json::Value;

use crate::http::Failure;

const COLUMNS_MAX: usize = 256;

/// The paths to keep, or none to keep everything.
pub(in crate::http) struct Columns(Vec<String>);

impl Columns {
    pub(in crate::http) fn new(list: Option<&str>) -> Result<Self, Failure> {
        let paths = list.unwrap_or_default().split(',').map(str::trim).filter(|path| !path.is_empty());
        let paths: Vec<_> = paths.map(str::to_owned).collect();
        if paths.len() > COLUMNS_MAX {
            return Err(Failure::bad_request(format!("columns names more than {COLUMNS_MAX} fields")));
        }
        Ok(Self(paths))
    }

    /// Whether the query asks for this field by name.
    pub(in crate::http) fn names(&self, field: &str) -> bool {
        self.0.iter().any(|path| path.split('.').next() == Some(field))
    }

    /// Whether the answer will have this field, if the object does.
    pub(in crate::http) fn keeps(&self, field: &str) -> bool {
        self.0.is_empty() || self.names(field)
    }

    pub(in crate::http) fn pick(&self, mut object: Value) -> Value {
        if !self.0.is_empty() {
            prune(&mut object, &self.0.iter().map(String::as_str).collect::<Vec<_>>());
        }
        object
    }
}

fn prune(value: &mut Value, paths: &[&str]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| prune(item, paths)),
        Value::Object(fields) => fields.retain(|key, field| {
            if paths.contains(&key.as_str()) {
                return true;
            }
            let below: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(key)?.strip_prefix('.')).collect();
            prune(field, &below);
            !below.is_empty()
        }),
        _ => {}
    }
}

/// What `object` has at `path`, or null.
pub(in crate::http) fn field(object: &Value, path: &str) -> Value {
    path.split('.').fold(object, |value, key| &value[key]).clone()
}
