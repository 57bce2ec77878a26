//! Stored records and totals, with constructed requests.

use inferscope::requests::{
    Field, Filter, MAX_CLIENTS_PER_DAY, Outcome, RequestRecord, Sort, Source, Totals, TotalsKey, TotalsSource,
};
use inferscope::signal::{EndpointId, Millis, TimeRange, UnixMs};
use inferscope::store::{Open, Retention, Store};
use tempfile::TempDir;

/// 2024-03-11T00:00:00Z.
const START: UnixMs = UnixMs(1_710_115_200_000);
const ALWAYS: TimeRange = TimeRange { from: UnixMs(0), to: UnixMs::CALENDAR.end };

async fn open(folder: &TempDir) -> (Store, EndpointId) {
    let store = Store::open(folder.path(), Open::Writer).await.unwrap();
    let endpoint = store.ensure_endpoint("chat").await.unwrap().id;
    (store, endpoint)
}

/// Every seventh is cancelled and has no counts.
fn request(number: u64, step: Millis) -> RequestRecord {
    let record = RequestRecord::new(START + step * number as i64, Source::Tap, Outcome::Cancelled);
    let record = RequestRecord { client: Some(format!("team-{}", number % 3).into()), ..record };
    if number.is_multiple_of(7) {
        return record;
    }
    RequestRecord {
        outcome: Outcome::Ok,
        model: Some("m".into()),
        status: Some(200),
        ttft_s: Some((number * 37 % 101) as f64 / 8.0),
        prompt_tokens: Some(100),
        output_tokens: Some(number % 2),
        ..record
    }
}

async fn all(store: &Store, endpoint: EndpointId) -> Vec<RequestRecord> {
    let oldest_first = Sort { field: Field::Time, descending: false };
    store
        .request_page(endpoint, ALWAYS, &Filter::default(), oldest_first, None, 1 << 20)
        .await
        .unwrap()
        .records
}

async fn total(store: &Store, endpoint: EndpointId) -> Totals {
    let mut sum = Totals::default();
    store.request_totals(endpoint, ALWAYS).await.unwrap().into_iter().for_each(|(_, totals)| sum += totals);
    sum
}

#[tokio::test]
async fn records_come_back_whole_and_pages_list_each_once() {
    let folder = TempDir::new().unwrap();
    let (store, endpoint) = open(&folder).await;
    let sent: Vec<_> = (0..700).map(|number| request(number, Millis::seconds(20))).collect();
    // Requests end in another order than they arrive.
    for group in sent.chunks(45).rev() {
        group.iter().for_each(|record| assert!(store.record_request(endpoint, record.clone())));
        if group.len() == 45 && group[0].time > START {
            store.flush_requests().await.unwrap();
        }
    }
    store.close().await;
    let (store, endpoint) = open(&folder).await;
    assert_eq!(all(&store, endpoint).await, sent);

    let filter = Filter { clients: vec!["team-1".to_owned()], ..Filter::default() };
    let (mut listed, mut after) = (Vec::new(), None);
    loop {
        let page = store
            .request_page(endpoint, ALWAYS, &filter, "-ttft_s".parse().unwrap(), after, 50)
            .await
            .unwrap();
        assert_eq!(page.total, 233);
        listed.extend(page.records);
        let Some(next) = page.next else { break };
        after = Some(next.to_string().parse().unwrap());
    }
    let mut expected: Vec<_> =
        sent.iter().rev().filter(|record| record.client.as_deref() == Some("team-1")).cloned().collect();
    expected.sort_by(|one, other| other.ttft_s.partial_cmp(&one.ttft_s).unwrap());
    assert_eq!(listed, expected);
}

#[tokio::test]
async fn a_span_that_is_delivered_again_counts_once_also_after_a_restart() {
    let folder = TempDir::new().unwrap();
    let spans: Vec<_> = (0..300)
        .map(|number| RequestRecord { source: Source::Trace, ..request(number, Millis(10)) })
        .collect();
    for _ in 0..2 {
        let (store, endpoint) = open(&folder).await;
        spans.iter().chain(&spans).for_each(|span| assert!(store.record_request(endpoint, span.clone())));
        store.flush_requests().await.unwrap();
        assert_eq!((all(&store, endpoint).await.len(), total(&store, endpoint).await.requests), (300, 300));
        store.close().await;
    }
}

#[tokio::test]
async fn totals_outlive_records_whose_retention_counts_back_from_the_newest() {
    let folder = TempDir::new().unwrap();
    let (store, endpoint) = open(&folder).await;
    (0..70).for_each(|number| assert!(store.record_request(endpoint, request(number, Millis::hours(2)))));
    store.flush_requests().await.unwrap();
    let retention: Retention = toml::from_str("requests = '1d'").unwrap();
    store.apply_retention(&retention, UnixMs::now()).await.unwrap();
    assert_eq!(all(&store, endpoint).await.len(), 13);
    let expected =
        Totals { requests: 70, cancelled: 10, prompt_tokens: 6000, output_tokens: 30, ..Totals::default() };
    assert_eq!(total(&store, endpoint).await, expected);
}

#[tokio::test]
async fn the_cap_deletes_the_oldest_records() {
    let folder = TempDir::new().unwrap();
    let (store, endpoint) = open(&folder).await;
    (0..50_000).for_each(|number| assert!(store.record_request(endpoint, request(number, Millis(1)))));
    store.flush_requests().await.unwrap();
    store
        .apply_retention(&toml::from_str("requests_max_size = '1 MB'").unwrap(), UnixMs::now())
        .await
        .unwrap();
    let kept = all(&store, endpoint).await;
    assert!((10_000..45_000).contains(&kept.len()), "{} are kept", kept.len());
    assert_eq!(kept[0].time, START + Millis(50_000 - kept.len() as i64));
    assert_eq!(total(&store, endpoint).await.requests, 50_000);
}

#[tokio::test]
async fn clients_past_the_daily_limit_are_other_whatever_counted_them() {
    let folder = TempDir::new().unwrap();
    let from = |client: &str, time| RequestRecord {
        client: Some(client.into()),
        ..RequestRecord::new(time, Source::Tap, Outcome::Ok)
    };
    let (store, endpoint) = open(&folder).await;
    (0..MAX_CLIENTS_PER_DAY)
        .for_each(|number| assert!(store.record_request(endpoint, from(&number.to_string(), START))));
    store.close().await;

    let (store, endpoint) = open(&folder).await;
    let later = START + Millis::HOUR;
    for (client, time) in [("7", later), ("late", later + Millis(1)), ("late", START + Millis::DAY)] {
        store.record_request(endpoint, from(client, time));
    }
    let key = TotalsKey {
        endpoint,
        quarter: later,
        source: TotalsSource::Gateway,
        client: "team".into(),
        model: "m".into(),
    };
    store.add_request_totals(key.clone(), Totals { requests: 5, ..Totals::default() });
    store.flush_requests().await.unwrap();
    let clients: Vec<_> = all(&store, endpoint)
        .await
        .into_iter()
        .skip(MAX_CLIENTS_PER_DAY)
        .flat_map(|record| record.client)
        .collect();
    assert_eq!(clients, ["7", "other", "late"].map(Into::into));
    let totals = store.request_totals(endpoint, TimeRange::new(later, later + Millis(1))).await.unwrap();
    assert!(totals.contains(&(
        TotalsKey { client: "other".into(), ..key },
        Totals { requests: 5, ..Totals::default() }
    )));
}
