//! Reading a request's path and query, with refusals that name the field.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use actix_web::HttpRequest;

use crate::app::{Filter, FilterName, Query};
use crate::card::{self, Dialect};
use crate::model::{AgentId, Code, Problem};

/// The header, or else the parameter, in which a client names the version of A2A that it speaks.
pub const A2A_VERSION: &str = "A2A-Version";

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
            self.known.extend(FilterName::spellings());
        }
        Ok(filter)
    }

    /// The filters, `q`, `minScore` and `minConfidence`.
    pub fn query(&mut self) -> Result<Query, Problem> {
        let mut query = Query { filter: self.filter()?, ..Query::default() };
        for name in ["q", "minScore", "minConfidence"] {
            if let Some(value) = self.get::<String>(name)? {
                query.add(name, &value)?;
            }
        }
        Ok(query)
    }

    /// For the pages: a link may carry parameters of other sites, such as `utm_source`.
    pub fn refuse_misspelt(mut self) -> Result<(), Problem> {
        self.rest.retain(|(name, _)| meant(&self.known, name).is_some());
        self.finish()
    }

    pub fn finish(self) -> Result<(), Problem> {
        let Some((name, _)) = self.rest.first() else { return Ok(()) };
        let remedy = match meant(&self.known, name) {
            Some(known) => format!("Did you mean `{known}`?"),
            None if self.known.is_empty() => "This route takes none.".into(),
            None => format!("This route takes {}.", self.known.join(", ")),
        };
        let name: String = name.chars().take(80).collect();
        Err(Problem::new(Code::UNKNOWN_PARAMETER, format!("{name:?} is no parameter here. {remedy}"))
            .with("field", name))
    }
}

/// The one of `known` that `name` looks like a misspelling of.
fn meant(known: &[&'static str], name: &str) -> Option<&'static str> {
    let name = String::from_iter(name.chars().take(80)).to_lowercase();
    let likeness = |known: &&str| strsim::jaro_winkler(&known.to_lowercase(), &name);
    known
        .iter()
        .copied()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|best| likeness(best) > 0.85)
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

pub fn asked_version(request: &HttpRequest) -> Option<String> {
    let in_header = request.headers().get(A2A_VERSION).and_then(|value| value.to_str().ok());
    let in_query = || Params::of(request).all(A2A_VERSION).next().map(Into::into);
    in_header.map(str::to_owned).or_else(in_query).filter(|version| !version.is_empty())
}

/// The form of a card that suits the client. One that names no version gets a card that both generations read.
pub fn asked_dialect(request: &HttpRequest) -> Dialect {
    match asked_version(request).as_deref().and_then(card::semver) {
        Some(version) if version.major == 0 => Dialect::V03,
        Some(_) => Dialect::V1,
        None => Dialect::Hybrid,
    }
}
