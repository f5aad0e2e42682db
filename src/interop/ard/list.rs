//! `GET /agents`, with its filter expressions and orders, and `GET /agents/{identifier}`.

use actix_web::HttpRequest;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chrono::{NaiveDate, NaiveTime};
use serde_json::json;

use super::conventions::{ArdResult, bad_token, page_size};
use super::entry::ArdEntry;
use super::fields::{Conditions, Field};
use super::site::SharedSite;
use crate::app::{PageBudget, Query};
use crate::http::{self, Params, SharedApp, encode, ok_encoded};
use crate::interop::answers::without_nulls;
use crate::model::{Agent, AgentId, Problem, Time};

pub async fn list(app: SharedApp, site: SharedSite, request: HttpRequest) -> ArdResult {
    let caller = http::admit(&request).await?;
    let mut params = Params::of(&request);
    let mut expression = Expression::default();
    params.all("filter").try_for_each(|text| expression.add(&text))?;
    let order = params.with("orderBy", Order::parse)?.unwrap_or_default();
    let size = page_size(
        params.with("pageSize", |text| text.parse().map_err(|_| "use a number from 1 to 100"))?,
        20,
    )?;
    let token = params.get::<String>("pageToken")?.filter(|token| !token.is_empty());
    let after = token.map(|token| read_token(&token).ok_or_else(|| bad_token(&token))).transpose()?;
    params.finish()?;

    let query = Query { filter: expression.conditions.filter(), ..Query::default() };
    let body = app.survey(&caller, query, move |agents| {
        let entries = agents.into_iter().map(|agent| ArdEntry::new(&site, agent));
        page(entries.filter(|entry| expression.admits(entry)), &order, after, size)
    });
    Ok(ok_encoded(body.await?)?)
}

/// The entries that follow `after`, as a response's body.
fn page<'a>(
    entries: impl Iterator<Item = ArdEntry<'a>>,
    order: &Order,
    after: Option<Place>,
    size: usize,
) -> Vec<u8> {
    let mut rest = Vec::from_iter(entries.map(|entry| (order.place(&entry), entry)));
    let total = rest.len();
    rest.retain(|(place, _)| after.as_ref().is_none_or(|after| order.compare(place, after).is_gt()));
    let remaining = rest.len();
    if remaining > size {
        rest.select_nth_unstable_by(size, |a, b| order.compare(&a.0, &b.0));
        rest.truncate(size);
    }
    rest.sort_unstable_by(|a, b| order.compare(&a.0, &b.0));
    let mut budget = PageBudget::default();
    rest.retain(|(_, entry)| budget.admits(entry.weight()));
    let next = rest
        .last()
        .filter(|_| remaining > rest.len())
        .map(|(place, _)| BASE64_URL_SAFE_NO_PAD.encode(json!(place).to_string()));
    let items = Vec::from_iter(rest.iter().map(|(_, entry)| entry.to_json()));
    encode(&without_nulls(json!({"items": items, "total": total, "pageToken": next})))
}

pub async fn show(app: SharedApp, site: SharedSite, request: HttpRequest) -> ArdResult {
    let caller = http::admit(&request).await?;
    Params::none(&request)?;
    let written = request.uri().path().rsplit('/').next().unwrap_or_default();
    let wanted = percent_encoding::percent_decode_str(written).decode_utf8_lossy();
    let identifier = wanted.to_string();
    let body = app.survey(&caller, Query::default(), move |agents| {
        let is_named = |agent: &&Agent| {
            agent.record.identifier.as_deref() == Some(&*identifier)
                || site.publisher.identify(agent) == identifier
        };
        // Of several with one identifier, the registry's own comes first.
        let agent =
            agents.into_iter().filter(is_named).min_by_key(|it| (it.record.identifier.is_some(), &it.id));
        agent.map(|agent| encode(&ArdEntry::new(&site, agent).to_json()))
    });
    match body.await? {
        Some(body) => Ok(ok_encoded(body)?),
        None if wanted.starts_with("urn:")
            && wanted.split(':').filter(|part| !part.is_empty()).count() >= 4 =>
        {
            Err(Problem::not_found(format_args!("entry {wanted:?}"), "GET /agents lists the entries.").into())
        }
        None => Err(Problem::invalid("identifier", &wanted, "write it as urn:air:PUBLISHER:NAME").into()),
    }
}

/// Where an entry stands in an order. A page token is one, so writes between pages shift nothing.
type Place = (String, AgentId);

fn read_token(token: &str) -> Option<Place> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()
}

#[derive(Default)]
struct Order {
    /// Without one, the agent's id decides alone.
    key: Option<fn(&ArdEntry) -> String>,
    descending: bool,
}

impl Order {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const REMEDY: &str = "use displayName, identifier, createdAt or updatedAt, and then ASC or DESC";
        fn sortable(time: Time) -> String {
            format!("{:020}", time.timestamp_millis())
        }
        let text = text.trim().to_ascii_lowercase().replace('_', "");
        let (field, direction) = text.split_once(' ').unwrap_or((&text, "asc"));
        let key: fn(&ArdEntry) -> String = match field {
            "" => return Ok(Self::default()),
            "displayname" | "name" => {
                |entry| entry.edition().card.name.to_lowercase().chars().take(200).collect()
            }
            "identifier" => |entry| entry.identifier().into(),
            "createdat" => |entry| sortable(entry.agent.record.created_at),
            "updatedat" => |entry| sortable(entry.agent.record.updated_at),
            _ => return Err(REMEDY),
        };
        match direction.trim() {
            word @ ("asc" | "desc") => Ok(Self { key: Some(key), descending: word == "desc" }),
            _ => Err(REMEDY),
        }
    }

    fn place(&self, entry: &ArdEntry) -> Place {
        (self.key.map(|key| key(entry)).unwrap_or_default(), entry.agent.id.clone())
    }

    fn compare(&self, a: &Place, b: &Place) -> std::cmp::Ordering {
        if self.descending { b.cmp(a) } else { a.cmp(b) }
    }
}

/// Terms such as `type = 'x' AND createdAfter > '2026-01-01'`, or `type=x,y`.
#[derive(Default)]
struct Expression {
    conditions: Conditions,
    /// For each term, the lower-case texts of which the name has to hold one.
    names: Vec<Vec<String>>,
    created_after: Option<Time>,
    updated_after: Option<Time>,
}

impl Expression {
    fn add(&mut self, text: &str) -> Result<(), Problem> {
        let mut rest = text.trim();
        while !rest.is_empty() {
            let malformed =
                || Problem::invalid("filter", text, "write terms such as type = 'x', joined by AND");
            let (name, tail) = rest.split_at(rest.find(['=', '>', '<', '!', ':']).ok_or_else(malformed)?);
            let (operator, tail) =
                tail.split_at(if tail.starts_with(">=") || tail.starts_with("==") { 2 } else { 1 });
            let (values, tail) = values(tail).ok_or_else(malformed)?;
            match (name.trim(), operator) {
                ("createdAfter", "=" | ">" | ">=") => {
                    self.created_after = self.created_after.max(time(&values)?)
                }
                ("updatedAfter", "=" | ">" | ">=") => {
                    self.updated_after = self.updated_after.max(time(&values)?)
                }
                (_, ">" | ">=" | "<" | "!") => return Err(malformed()),
                ("displayName", _) => {
                    self.names.push(values.iter().map(|name| name.to_lowercase()).collect())
                }
                // An unescaped `+` in a query reads as a space.
                ("type", _) => {
                    self.conditions
                        .add(Field::Type, &Vec::from_iter(values.iter().map(|it| it.replace(' ', "+"))))?;
                }
                (name, _) => self.conditions.add(Field::parse("filter", name)?, &values)?,
            }
            rest = tail;
        }
        Ok(())
    }

    fn admits(&self, entry: &ArdEntry) -> bool {
        let record = &entry.agent.record;
        let is_named = |any: &Vec<String>| {
            let name = entry.edition().card.name.to_lowercase();
            any.iter().any(|part| name.contains(part))
        };
        Some(record.created_at) > self.created_after
            && Some(record.updated_at) > self.updated_after
            && self.names.iter().all(is_named)
            && self.conditions.admit(entry)
    }
}

/// The values of one term, and what follows its `AND`.
fn values(mut text: &str) -> Option<(Vec<&str>, &str)> {
    let next_word = |text: &str, word: &str| {
        let starts =
            |at: &usize| text.get(*at..at + word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
        (0..text.len()).find(starts)
    };
    let mut values = Vec::new();
    loop {
        text = text.trim_start();
        let (value, rest) = match text.chars().next()? {
            quote @ ('\'' | '"') => text[1..].split_once(quote)?,
            _ => {
                let ends = [text.find(','), next_word(text, " and "), next_word(text, " or ")];
                text.split_at(ends.into_iter().flatten().min().unwrap_or(text.len()))
            }
        };
        values.extend(value.split(',').map(str::trim).filter(|value| !value.is_empty()));
        match rest.trim() {
            "" => return Some((values, "")),
            rest if rest.starts_with(',') => text = &rest[1..],
            rest => return rest.get(..4)?.eq_ignore_ascii_case("and ").then(|| (values, &rest[4..])),
        }
    }
}

/// The earliest, since any of the values will do.
fn time(values: &[&str]) -> Result<Option<Time>, Problem> {
    let read = |text: &&str| {
        let day = text.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN).and_utc());
        day.or_else(|_| text.parse()).or_else(|_| text.replace(' ', "+").parse()).map_err(|_| {
            Problem::invalid(
                "filter",
                text,
                "use a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z",
            )
        })
    };
    Ok(values.iter().map(read).collect::<Result<Vec<Time>, _>>()?.into_iter().min())
}
