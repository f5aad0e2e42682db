//! An agent's deprecation and traffic, in the one form in which the API both takes and shows them.

use chrono::SecondsFormat;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Number;
use utoipa::ToSchema;

use crate::model::{AgentId, Deprecation, Problem, Traffic, VersionRange, now, time_or_date};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Deprecation)]
pub struct DeprecationView {
    /// A range. Every version if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "1.x")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// A time, or a date in UTC. From then on it is not handed out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "2027-06-30T00:00:00Z")]
    pub sunset: Option<String>,
    /// The agent to use instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "shop/orders")]
    pub successor: Option<String>,
}

impl From<&Deprecation> for DeprecationView {
    fn from(deprecation: &Deprecation) -> Self {
        Self {
            version: deprecation.version.as_ref().map(ToString::to_string),
            reason: deprecation.reason.clone(),
            sunset: deprecation.sunset.map(|time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            successor: deprecation.successor.as_ref().map(ToString::to_string),
        }
    }
}

impl TryFrom<DeprecationView> for Deprecation {
    type Error = Problem;

    fn try_from(
        DeprecationView { version, reason, sunset, successor }: DeprecationView,
    ) -> Result<Self, Problem> {
        fn read<T>(
            field: &str,
            text: Option<String>,
            parse: impl Fn(&str) -> Result<T, String>,
        ) -> Result<Option<T>, Problem> {
            text.map(|text| parse(&text).map_err(|remedy| Problem::invalid(field, &text, remedy))).transpose()
        }
        let time = |text: &str| {
            let is_plausible = |time: &_| (1970..=9999).contains(&chrono::Datelike::year(time));
            time_or_date(text)
                .filter(is_plausible)
                .ok_or("use a date, or a time such as 2027-06-30T12:00:00Z".into())
        };
        Ok(Self {
            version: read("deprecation.version", version, VersionRange::parse)?,
            reason,
            sunset: read("deprecation.sunset", sunset, time)?,
            successor: read("deprecation.successor", successor, str::parse::<AgentId>)?,
            since: now(),
        })
    }
}

/// Weights by version range. They share out the first place among the versions in the best health.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Traffic, value_type = std::collections::BTreeMap<String, f64>, example = json!({"1.x": 95, "2.x": 5}))]
pub struct TrafficView(pub IndexMap<String, Number>);

impl From<&Traffic> for TrafficView {
    fn from(traffic: &Traffic) -> Self {
        let number = |weight: f64| {
            Number::from_f64(weight).filter(|_| weight.fract() != 0.0).unwrap_or((weight as u64).into())
        };
        Self(traffic.0.iter().map(|(range, weight)| (range.to_string(), number(*weight))).collect())
    }
}

impl TryFrom<TrafficView> for Traffic {
    type Error = Problem;

    fn try_from(view: TrafficView) -> Result<Self, Problem> {
        let share = |(text, weight): (String, Number)| {
            let range =
                VersionRange::parse(&text).map_err(|remedy| Problem::invalid("traffic", &text, remedy))?;
            Ok((range, weight.as_f64().unwrap_or(f64::NAN)))
        };
        view.0.into_iter().map(share).collect::<Result<_, _>>().map(Self)
    }
}
