//! `POST /search` and `POST /explore`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, web};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value, json};

use super::entry::Entry;
use super::fields::{Conditions, Field, scalar};
use super::identifier::publisher_of;
use super::{REGISTRY_TYPE, Reply, bad_token, page_size};
use crate::api::{self, Params};
use crate::catalog::{Cursor, Found, Query};
use crate::interop::answers::without_nulls;
use crate::interop::{Doors, Interop};
use crate::model::{Agent, Caller, Code, Problem, Visibility};

const MOST_FACETS: usize = 20;
const MOST_REFERRALS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    text: Option<String>,
    filter: Option<Map<String, Value>>,
    /// Entries have no prefixed members for it to name.
    #[serde(rename = "@context")]
    _context: Option<IgnoredAny>,
}

impl Wanted {
    fn read(&self) -> Result<(Query, Conditions), Problem> {
        let (mut query, mut conditions) = (Query::default(), Conditions::default());
        query.add("q", self.text.as_deref().unwrap_or_default())?;
        for (path, given) in self.filter.iter().flatten() {
            let values = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
            let values: Vec<String> = values.iter().map(scalar).collect::<Option<_>>().ok_or_else(|| {
                Problem::invalid("query.filter", &given.to_string(), "give a string or a list of strings")
            })?;
            conditions.add(Field::parse("query.filter", path)?, &values)?;
        }
        Ok((query, conditions))
    }
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Federation {
    Auto,
    Referrals,
    None,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Search {
    query: Wanted,
    federation: Option<Federation>,
    page_size: Option<usize>,
    page_token: Option<String>,
}

pub async fn search(doors: Doors, request: HttpRequest, body: web::Payload) -> Reply {
    let caller = doors.admit(&request).await?;
    let asked: Search = read(&request, body).await?;
    let ((query, conditions), size) = (asked.query.read()?, page_size(asked.page_size, 10)?);
    let token = asked.page_token.filter(|token| !token.is_empty());
    let cursor = token.map(|token| token.parse::<Cursor>().map_err(|_| bad_token(&token))).transpose()?;
    let catalog = &doors.services.catalog;
    let Some(ranking) = catalog.rank(&query).await else {
        return Err(Problem::invalid("query.text", "", "say what you need, or list with GET /agents").into());
    };
    let page = {
        let state = catalog.read();
        let mut matches = state.matches(&query.filter, Some(&ranking), &caller);
        matches.retain(|scored| conditions.admit(&Entry::new(&doors, scored.agent)));
        state.page_of(matches, Some(&ranking), cursor.as_ref(), size)
    };
    let result = |found: &Found| {
        let mut result = Entry::new(&doors, &found.agent).to_json();
        result["score"] = json!((found.score.unwrap_or_default() * 100.0).round().clamp(0.0, 100.0) as u8);
        result["source"] = doors.ard_url().into();
        result
    };
    Ok(HttpResponse::Ok().json(without_nulls(json!({
        "results": Vec::from_iter(page.items.iter().map(result)),
        "referrals": (asked.federation != Some(Federation::None)).then(|| referrals(&doors, &caller)),
        "pageToken": page.next.map(|cursor| cursor.to_string()),
    }))))
}

/// The other registries that sources name.
fn referrals(doors: &Interop, caller: &Caller) -> Vec<Value> {
    let state = doors.services.catalog.read();
    let sources = state.sources.values().map(|source| &source.record);
    let visible =
        sources.filter(|it| it.visibility != Some(Visibility::Private) || caller.belongs_to(&it.namespace));
    let endpoint = |base: &str| format!("{}/search", base.strip_suffix("/search").unwrap_or(base));
    let mut known =
        BTreeMap::from_iter(visible.flat_map(|it| &it.referrals).map(|it| (endpoint(&it.url), it)));
    known.remove(&endpoint(&doors.ard_url()));
    let referrals = known.into_iter().take(MOST_REFERRALS).map(|(url, referral)| {
        let mut entry = json!({
            "identifier": referral.identifier, "displayName": referral.display_name, "type": REGISTRY_TYPE, "url": url,
        });
        if publisher_of(&referral.identifier).is_none() {
            entry["identifier"] = doors.publisher.mint_for("registry", &url).into();
            entry["metadata"] = json!({"originalIdentifier": referral.identifier});
        }
        entry
    });
    referrals.collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Explore {
    query: Option<Wanted>,
    result_type: ResultType,
    /// Counts are never federated.
    #[serde(rename = "federation")]
    _federation: Option<Federation>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResultType {
    facets: Vec<Facet>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Facet {
    field: String,
    limit: Option<usize>,
    min_count: Option<usize>,
}

pub async fn explore(doors: Doors, request: HttpRequest, body: web::Payload) -> Reply {
    let caller = doors.admit(&request).await?;
    let asked: Explore = read(&request, body).await?;
    let ((query, conditions), facets) = (asked.query.unwrap_or_default().read()?, asked.result_type.facets);
    if !(1..=MOST_FACETS).contains(&facets.len()) {
        let (count, remedy) = (format!("{} facets", facets.len()), format!("give 1 to {MOST_FACETS}"));
        return Err(Problem::invalid("resultType.facets", &count, remedy).into());
    }
    let ranking = doors.services.catalog.rank(&query).await;
    let agents: Vec<Arc<Agent>> = {
        let state = doors.services.catalog.read();
        state.matches(&query.filter, ranking.as_ref(), &caller).iter().map(|it| it.agent.clone()).collect()
    };
    let entries =
        agents.iter().map(|agent| Entry::new(&doors, agent)).filter(|entry| conditions.admit(entry));
    let entries = Vec::from_iter(entries);
    let counted = facets.iter().map(|facet| Ok((facet.field.clone(), facet.count(&entries)?)));
    let counted = counted.collect::<Result<Map<_, _>, Problem>>()?;
    Ok(HttpResponse::Ok().json(json!({"resultType": "facets", "facets": counted})))
}

impl Facet {
    fn count(&self, entries: &[Entry]) -> Result<Value, Problem> {
        let field = Field::parse("resultType.facets.field", &self.field)?;
        let mut counts = HashMap::<_, usize>::new();
        for value in entries.iter().flat_map(|entry| field.values(entry)) {
            *counts.entry(value).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let frequent = counts.partition_point(|(_, count)| *count >= self.min_count.unwrap_or_default());
        let (shown, others) = counts.split_at(frequent.min(self.limit.unwrap_or(20)));
        Ok(json!({
            "buckets": Vec::from_iter(shown.iter().map(|(value, count)| json!({"value": value, "count": count}))),
            "otherCount": others.iter().map(|(_, count)| count).sum::<usize>(),
        }))
    }
}

async fn read<T: DeserializeOwned>(request: &HttpRequest, body: web::Payload) -> Result<T, Problem> {
    Params::none(request)?;
    let refuse = |cause: String| Problem::new(Code::INVALID_BODY, cause);
    let object: Map<String, Value> = serde_json::from_slice(&api::read_body(request, body).await?)
        .map_err(|error| refuse(format!("The body is no JSON object: {error}.")))?;
    serde_path_to_error::deserialize(Value::Object(object))
        .map_err(|error| refuse(format!("In the body: {error}.")))
}
