//! Lists as a query asks for them: filtered, sorted, cut into pages, and down to some columns.
//!
//! A [`Listing`] selects rows with `filter` and `order`, and the resulting [`Selection`] renders them and keeps their
//! `columns`. Rows are selected before they are rendered, so a page costs little more than its own rows. A whole list
//! is rendered only as fast as the client reads it.

mod columns;
mod filter;
mod order;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::convert::Infallible;
use std::iter;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::task;

pub(super) use self::columns::{Columns, field};
pub(super) use self::filter::Filter;
use self::order::Key;
use super::{Failure, Reply, reply};
use crate::blocking::run_blocking;

const PAGE_ROWS_DEFAULT: usize = 100;
const PAGE_ROWS_MAX: usize = 500;
const SORT_FIELDS_MAX: usize = 8;
/// How many rows of a whole list are rendered before the task yields.
const CHUNK_ROWS: usize = 64;

/// One item of a list, as filtering and sorting see it.
pub(super) trait Row: Send + 'static {
    fn name(&self) -> &str;

    /// A second name that the row can be found by.
    fn other_name(&self) -> Option<&str> {
        None
    }

    /// The value that the row's JSON has at a path such as `message_stats.publish`, or null.
    fn field(&self, path: &str) -> Value;
}

impl Row for Value {
    fn name(&self) -> &str {
        self["name"].as_str().unwrap_or_default()
    }

    fn field(&self, path: &str) -> Value {
        field(self, path)
    }
}

/// What a query asks of a list.
pub(super) struct Listing {
    page: Option<Page>,
    filter: Option<Filter>,
    sort: Vec<String>,
    reverse: bool,
    columns: Columns,
}

#[derive(Clone, Copy)]
struct Page {
    /// Pages are numbered from 1.
    number: usize,
    rows_max: usize,
}

/// The rows that an answer will hold, in its order.
pub(super) struct Selection<R> {
    pub(super) rows: Vec<R>,
    page: Option<Page>,
    total_count: usize,
    filtered_count: usize,
    columns: Columns,
}

impl Listing {
    pub(super) fn new(query: &HashMap<String, String>) -> Result<Self, Failure> {
        let text = |key| query.get(key).map(String::as_str).filter(|text| !text.is_empty());
        let flag = |key| text(key).is_some_and(|text| text.eq_ignore_ascii_case("true"));
        let page = text("page").map(|number| Page::new(number, text("page_size"))).transpose()?;
        // As in RabbitMQ, only pages are filtered.
        let filter = page.and(text("name")).map(|name| Filter::new(name, flag("use_regex"))).transpose()?;
        let sort: Vec<_> = text("sort").into_iter().flat_map(|fields| fields.split(',')).map(str::to_owned).collect();
        if sort.len() > SORT_FIELDS_MAX {
            return Err(Failure::bad_request(format!("sort names more than {SORT_FIELDS_MAX} fields")));
        }
        Ok(Self { page, filter, sort, reverse: flag("sort_reverse"), columns: Columns::new(text("columns"))? })
    }

    /// Whether the order depends on more than names.
    pub(super) fn sorts_beyond_names(&self) -> bool {
        self.sort.iter().any(|field| field != "name" && field != "vhost")
    }

    /// Filters, sorts and pages `rows`, on a blocking thread. Rows that sort alike keep their order.
    pub(super) async fn select<R: Row>(self, rows: Vec<R>) -> Result<Selection<R>, Failure> {
        run_blocking(|| self.select_now(rows)).await
    }

    fn select_now<R: Row>(self, mut rows: Vec<R>) -> Result<Selection<R>, Failure> {
        let total_count = rows.len();
        if let Some(filter) = &self.filter {
            rows = filter.apply(rows)?;
        }
        if !self.sort.is_empty() {
            rows.sort_by_cached_key(|row| self.sort.iter().map(|path| Key::from(row.field(path))).collect::<Vec<_>>());
        }
        if self.reverse {
            rows.reverse();
        }
        let filtered_count = rows.len();
        if let Some(page) = self.page {
            rows = page.cut(rows)?;
        }
        Ok(Selection { rows, page: self.page, total_count, filtered_count, columns: self.columns })
    }
}

impl Page {
    fn new(number: &str, rows_max: Option<&str>) -> Result<Self, Failure> {
        let numbers = (number.parse(), rows_max.map_or(Ok(PAGE_ROWS_DEFAULT), str::parse));
        let (Ok(number @ 1..), Ok(rows_max @ 1..=PAGE_ROWS_MAX)) = numbers else {
            let reason = format!("page must be a number from 1, and page_size one from 1 to {PAGE_ROWS_MAX}");
            return Err(Failure::new(StatusCode::BAD_REQUEST, "invalid_pagination_parameters", reason));
        };
        Ok(Self { number, rows_max })
    }

    fn cut<R>(self, rows: Vec<R>) -> Result<Vec<R>, Failure> {
        let Self { number, rows_max } = self;
        let before = (number - 1).saturating_mul(rows_max);
        if number > 1 && before >= rows.len() {
            let reason = format!("Page out of range, page: {number} page size: {rows_max}, len: {}", rows.len());
            return Err(Failure::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
        }
        Ok(rows.into_iter().skip(before).take(rows_max).collect())
    }
}

impl<R: Row> Selection<R> {
    pub(super) fn into_reply(self, mut render: impl FnMut(R) -> Value + Send + 'static) -> Reply {
        let Self { rows, page, total_count, filtered_count, columns } = self;
        let item_count = rows.len();
        let items = rows.into_iter().map(move |row| columns.pick(render(row)));
        let Some(Page { number, rows_max }) = page else {
            return reply::json_stream(array(items));
        };
        let mut page = json!({
            "page": number,
            "page_size": rows_max,
            "page_count": filtered_count.div_ceil(rows_max),
            "item_count": item_count,
            "filtered_count": filtered_count,
            "total_count": total_count,
        });
        page["items"] = items.collect();
        reply::json(&page)
    }
}

/// A JSON array that is rendered as the client reads it.
fn array(items: impl Iterator<Item = Value> + Send + 'static) -> Body {
    let items = items.enumerate().map(|(index, item)| format!("{}{item}", if index == 0 { "" } else { "," }));
    let pieces = iter::once("[".to_owned()).chain(items).chain(iter::once("]".to_owned()));
    Body::from_stream(stream::iter(pieces).chunks(CHUNK_ROWS).then(|pieces| async move {
        task::yield_now().await;
        Ok::<_, Infallible>(pieces.concat())
    }))
}
