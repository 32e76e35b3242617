use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::to_bytes;
use axum::response::IntoResponse;

use super::*;

fn listing(query: &str) -> Result<Listing, Failure> {
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    Listing::new(&pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

async fn ask(query: &str, rows: Vec<Value>) -> Value {
    let reply = async { listing(query)?.select(rows).await?.into_reply(|row| row) }.await;
    serde_json::from_slice(&to_bytes(reply.into_response().into_body(), usize::MAX).await.unwrap()).unwrap()
}

fn rows() -> Vec<Value> {
    vec![
        json!({ "name": "a.b", "stats": { "in": 10, "out": 1 } }),
        json!({ "name": "aXb", "stats": { "in": 9.5, "out": 1 } }),
        json!({ "name": "Éa" }),
    ]
}

#[tokio::test]
async fn rows_are_filtered_sorted_and_cut() {
    let cases: [(_, &[_]); 8] = [
        ("page=1", &["a.b", "aXb", "Éa"]),
        ("page=2&page_size=2", &["Éa"]),
        ("page=1&name=A.B", &["a.b"]),
        ("page=1&name=é", &["Éa"]),
        ("page=1&name=^(?!é)a.b&use_regex=true", &["a.b", "aXb"]),
        ("page=1&name=none", &[]),
        ("page=1&sort=stats.in", &["Éa", "aXb", "a.b"]),
        ("page=1&sort=stats.out,name&sort_reverse=true", &["aXb", "a.b", "Éa"]),
    ];
    for (query, expected) in cases {
        let page = ask(query, rows()).await;
        assert_eq!(page["items"].as_array().unwrap().iter().map(Row::name).collect::<Vec<_>>(), expected, "{query}");
    }
}

#[tokio::test]
async fn columns_reach_into_objects() {
    let expected = json!([{ "stats": { "in": 10 } }, { "stats": { "in": 9.5 } }, {}]);
    assert_eq!(ask("columns=stats.in,nothing", rows()).await, expected);
}

#[tokio::test]
async fn a_bad_query_is_refused_with_its_cause() {
    let cases = [
        ("page=0", "invalid_pagination_parameters"),
        ("page=one", "invalid_pagination_parameters"),
        ("page=1&page_size=501", "invalid_pagination_parameters"),
        ("page=2&page_size=3", "page_out_of_range"),
        ("page=18446744073709551615", "page_out_of_range"),
        ("page=1&name=(&use_regex=true", "bad_request"),
        ("page=1&name=(?:(?:((?=a)){60000}){60000}){60000}&use_regex=true", "bad_request"),
        ("sort=a,b,c,d,e,f,g,h,i", "bad_request"),
    ];
    for (query, expected) in cases {
        assert_eq!(ask(query, rows()).await["error"], expected, "{query}");
    }
}

#[tokio::test]
async fn a_name_that_cannot_be_judged_fails_the_list() {
    let rows = vec![json!({ "name": "a".repeat(255) })];
    assert_eq!(ask(r"page=1&name=^(a|aa|a\1)*(?=b)&use_regex=true", rows).await["error"], "bad_request");
}

#[tokio::test]
async fn a_whole_list_is_one_array_however_long() {
    for length in [0, 1, CHUNK_ROWS - 2, 3 * CHUNK_ROWS] {
        let rows: Vec<_> = (0..length).map(|number| json!({ "number": number })).collect();
        assert_eq!(ask("", rows.clone()).await, Value::from(rows));
    }
}

#[tokio::test]
async fn only_the_page_is_rendered() {
    let rendered = Arc::new(AtomicUsize::new(0));
    let selection = listing("page=7&sort=name").unwrap().select(vec![json!({}); 10_000]).await.unwrap();
    let counter = rendered.clone();
    selection.into_reply(move |_| counter.fetch_add(1, Ordering::Relaxed).into()).unwrap();
    assert_eq!(rendered.load(Ordering::Relaxed), PAGE_ROWS_DEFAULT);
}
