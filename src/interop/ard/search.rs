//! `POST /search` and `POST /explore`.

use std::collections::{BTreeMap, HashMap};

use actix_web::{HttpRequest, web};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::conventions::{ArdResult, REGISTRY_TYPE, bad_token, page_size};
use super::entry::ArdEntry;
use super::fields::{Conditions, Field, scalar};
use super::identifier::publisher_of;
use super::site::{SharedSite, Site};
use crate::app::{Cursor, Found, PageBudget, Query, Weight};
use crate::http::{self, Params, SharedApp, encode, ok_encoded, read_json};
use crate::interop::answers::without_nulls;
use crate::model::{Agent, Problem, Referral};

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
        Ok((Query { filter: conditions.filter(), ..query }, conditions))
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

pub async fn search(app: SharedApp, site: SharedSite, request: HttpRequest, body: web::Payload) -> ArdResult {
    let caller = http::admit(&request).await?;
    Params::none(&request)?;
    let asked: Search = read_json(&request, body).await?;
    let ((query, conditions), size) = (asked.query.read()?, page_size(asked.page_size, 10)?);
    let token = asked.page_token.filter(|token| !token.is_empty());
    let cursor = token.map(|token| token.parse::<Cursor>().map_err(|_| bad_token(&token))).transpose()?;
    if query.text.is_none() {
        return Err(Problem::invalid("query.text", "", "say what you need, or list with GET /agents").into());
    }
    let is_wanted = {
        let site = site.clone();
        move |agent: &Agent| conditions.admit(&ArdEntry::new(&site, agent))
    };
    let page = app.list_where(&caller, query, cursor, size, is_wanted).await?;
    let others = match asked.federation {
        Some(Federation::None) => None,
        // One of them may be this registry.
        _ => Some(app.referrals(&caller, MOST_REFERRALS + 1).await?),
    };
    let body = app.compute(page.items.weight(), move || {
        let result = |found: &Found| {
            let mut result = ArdEntry::new(&site, &found.agent).to_json();
            result["score"] =
                json!((found.score.unwrap_or_default() * 100.0).round().clamp(0.0, 100.0) as u8);
            result["source"] = site.ard_url().into();
            result
        };
        encode(&without_nulls(json!({
            "results": Vec::from_iter(page.items.iter().map(result)),
            "referrals": others.map(|others| referrals(&site, &others)),
            "pageToken": page.next.map(|cursor| cursor.to_string()),
        })))
    });
    Ok(ok_encoded(body.await?)?)
}

/// Other registries as entries, each once.
fn referrals(site: &Site, others: &[Referral]) -> Vec<Value> {
    let endpoint = |base: &str| format!("{}/search", base.strip_suffix("/search").unwrap_or(base));
    let mut known = BTreeMap::from_iter(others.iter().map(|it| (endpoint(&it.url), it)));
    known.remove(&endpoint(&site.ard_url()));
    let referrals = known.into_iter().take(MOST_REFERRALS).map(|(url, referral)| {
        let mut entry = json!({
            "identifier": referral.identifier, "displayName": referral.display_name, "type": REGISTRY_TYPE, "url": url,
        });
        if publisher_of(&referral.identifier).is_none() {
            entry["identifier"] = site.publisher.mint_for("registry", &url).into();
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

pub async fn explore(
    app: SharedApp,
    site: SharedSite,
    request: HttpRequest,
    body: web::Payload,
) -> ArdResult {
    let caller = http::admit(&request).await?;
    Params::none(&request)?;
    let asked: Explore = read_json(&request, body).await?;
    let ((query, conditions), facets) = (asked.query.unwrap_or_default().read()?, asked.result_type.facets);
    if !(1..=MOST_FACETS).contains(&facets.len()) {
        let (count, remedy) = (format!("{} facets", facets.len()), format!("give 1 to {MOST_FACETS}"));
        return Err(Problem::invalid("resultType.facets", &count, remedy).into());
    }
    let body = app.survey(&caller, query, move |agents| {
        let entries = agents.into_iter().map(|agent| ArdEntry::new(&site, agent));
        let entries = Vec::from_iter(entries.filter(|entry| conditions.admit(entry)));
        let counted = facets.iter().map(|facet| Ok((facet.field.clone(), facet.count(&entries)?)));
        let counted = counted.collect::<Result<Map<_, _>, Problem>>();
        counted.map(|counted| encode(&json!({"resultType": "facets", "facets": counted})))
    });
    Ok(ok_encoded(body.await??)?)
}

impl Facet {
    fn count(&self, entries: &[ArdEntry]) -> Result<Value, Problem> {
        let field = Field::parse("resultType.facets.field", &self.field)?;
        let mut counts = HashMap::<_, usize>::new();
        for value in entries.iter().flat_map(|entry| field.values(entry)) {
            *counts.entry(value).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let frequent = counts.partition_point(|(_, count)| *count >= self.min_count.unwrap_or_default());
        let (mut budget, most) = (PageBudget::default(), frequent.min(self.limit.unwrap_or(20)));
        let fitting = counts[..most].iter().take_while(|(value, _)| budget.admits(value.len() + 32)).count();
        let (shown, others) = counts.split_at(fitting);
        Ok(json!({
            "buckets": Vec::from_iter(shown.iter().map(|(value, count)| json!({"value": value, "count": count}))),
            "otherCount": others.iter().map(|(_, count)| count).sum::<usize>(),
        }))
    }
}
