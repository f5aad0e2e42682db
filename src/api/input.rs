//! Reading a request's path, query and body, with refusals that name the field.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use actix_web::http::header;
use actix_web::{HttpRequest, web};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use crate::card::MAX_BYTES;
use crate::catalog::{Filter, Query};
use crate::model::{AgentId, Code, Problem};

const BODY_TIME: Duration = Duration::from_secs(10);
/// An oversized body up to this size is read to its end, since many clients see no reply before they have sent all.
const LARGEST_DRAINED: usize = 16 * MAX_BYTES;

/// The query of a request. Handlers take what they know, and [`Self::finish`] refuses the rest.
pub struct Params<'a> {
    rest: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    known: Vec<&'static str>,
}

impl<'a> Params<'a> {
    pub fn of(request: &'a HttpRequest) -> Self {
        Self {
            rest: url::form_urlencoded::parse(request.query_string().as_bytes()).collect(),
            known: Vec::new(),
        }
    }

    /// Refuses any parameter.
    pub fn none(request: &HttpRequest) -> Result<(), Problem> {
        Params::of(request).finish()
    }

    pub fn all(&mut self, name: &'static str) -> impl Iterator<Item = Cow<'a, str>> {
        if !self.rest.is_empty() {
            self.known.push(name);
        }
        self.rest.extract_if(.., move |(given, _)| given == name).map(|(_, value)| value)
    }

    pub fn with<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        let mut values = self.all(name);
        let Some(value) = values.next() else { return Ok(None) };
        if let Some(second) = values.next() {
            return Err(Problem::invalid(name, &second, "give it only once"));
        }
        parse(&value).map(Some).map_err(|remedy| Problem::invalid(name, &value, remedy))
    }

    pub fn get<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Result<Option<T>, Problem> {
        self.with(name, str::parse)
    }

    pub fn limit(&mut self, default: usize, most: usize) -> Result<usize, Problem> {
        let within = |text: &str| text.parse().ok().filter(|limit| (1..=most).contains(limit));
        let limit =
            self.with("limit", |text| within(text).ok_or_else(|| format!("use a number from 1 to {most}")))?;
        Ok(limit.unwrap_or(default))
    }

    pub fn filter(&mut self) -> Result<Filter, Problem> {
        let mut filter = Filter::default();
        for (name, value) in std::mem::take(&mut self.rest) {
            if !filter.add(&name, &value)? {
                self.rest.push((name, value));
            }
        }
        if !self.rest.is_empty() {
            self.known.extend(Filter::names());
        }
        Ok(filter)
    }

    /// The filters, `q` and `minScore`.
    pub fn query(&mut self) -> Result<Query, Problem> {
        let mut query = Query { filter: self.filter()?, ..Query::default() };
        for name in ["q", "minScore"] {
            if let Some(value) = self.get::<String>(name)? {
                query.add(name, &value)?;
            }
        }
        Ok(query)
    }

    pub fn finish(self) -> Result<(), Problem> {
        let Some((name, _)) = self.rest.first() else { return Ok(()) };
        let name: String = name.chars().take(80).collect();
        let likeness = |known: &&str| strsim::jaro_winkler(&known.to_lowercase(), &name.to_lowercase());
        let nearest = self.known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let remedy = match nearest {
            None => "This route takes none.".into(),
            Some(known) if likeness(&known) > 0.85 => format!("Did you mean `{known}`?"),
            Some(_) => format!("This route takes {}.", self.known.join(", ")),
        };
        Err(Problem::new(Code::UNKNOWN_PARAMETER, format!("{name:?} is no parameter here. {remedy}"))
            .with("field", name))
    }
}

/// The path's segment of that name.
pub fn segment<'a>(request: &'a HttpRequest, name: &str) -> &'a str {
    request.match_info().get(name).unwrap_or_default()
}

/// The agent in a path with `{namespace}` and `{name}`.
pub fn agent_id(request: &HttpRequest) -> Result<AgentId, Problem> {
    let (namespace, name) = (segment(request, "namespace"), segment(request, "name"));
    AgentId::new(namespace, name)
        .map_err(|_| Problem::no_agent(format_args!("{:?}", format!("{namespace}/{name}"))))
}

/// A body of at most a card's size, which has to arrive in time.
pub async fn read_body(request: &HttpRequest, mut payload: web::Payload) -> Result<Bytes, Problem> {
    let too_large =
        || Problem::new(Code::TOO_LARGE, "The body is over the limit of 1 MiB (1048576 bytes). Shorten it.");
    let declared =
        request.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(
            Code::INVALID_BODY,
            "The body has a `Content-Encoding`. Send it uncompressed.",
        ));
    }
    let (mut body, mut length) = (BytesMut::new(), 0);
    let read = async {
        while length.max(declared.unwrap_or(0)) <= LARGEST_DRAINED {
            let is_refused = length.max(declared.unwrap_or(0)) > MAX_BYTES;
            let patience = if is_refused { Duration::from_millis(200) } else { BODY_TIME };
            let Ok(Some(chunk)) = tokio::time::timeout(patience, payload.next()).await else { break };
            let chunk = chunk
                .map_err(|error| Problem::new(Code::INVALID_BODY, format!("The body broke off: {error}.")))?;
            length += chunk.len();
            if length <= MAX_BYTES {
                body.extend_from_slice(&chunk);
            }
        }
        Ok::<(), Problem>(())
    };
    let began = tokio::time::Instant::now();
    tokio::time::timeout(BODY_TIME, read).await.unwrap_or(Ok(()))?;
    if length.max(declared.unwrap_or(0)) > MAX_BYTES {
        return Err(too_large());
    }
    if began.elapsed() >= BODY_TIME {
        return Err(Problem::new(
            Code::SLOW_BODY,
            "The body did not arrive within the limit of 10 s. Send it again.",
        ));
    }
    Ok(body.freeze())
}

pub async fn read_json<T: DeserializeOwned>(
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<T, Problem> {
    let refuse =
        |cause: String| Problem::new(Code::INVALID_BODY, format!("{cause}. /docs describes the body."));
    let body = read_body(request, payload).await?;
    let object: serde_json::Map<String, serde_json::Value> = serde_json::from_slice(&body)
        .map_err(|error| refuse(format!("The body is no JSON object: {error}")))?;
    serde_path_to_error::deserialize(serde_json::Value::Object(object)).map_err(|error| {
        match error.path().to_string() {
            path if path == "." => refuse(format!("In the body: {}", error.inner())),
            path => refuse(format!("In the body, at `{path}`: {}", error.inner())).with("field", path),
        }
    })
}
