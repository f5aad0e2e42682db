//! A change of what an owner sets on an agent.

use std::convert::Infallible;
use std::sync::Arc;

use compact_str::CompactString;

use super::{
    AgentRecord, Callers, Code, Deprecation, Kind, Overlay, ProbeMode, ProbePolicy, Problem, ToolCallers,
    Traffic, Visibility, check_line,
};

/// What a patch does to one field.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Update<T> {
    #[default]
    Keep,
    Clear,
    Set(T),
}

impl<T> Update<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Update<U> {
        let Ok(mapped) = self.try_map(|value| Ok::<_, Infallible>(convert(value)));
        mapped
    }

    pub fn try_map<U, E>(self, convert: impl FnOnce(T) -> Result<U, E>) -> Result<Update<U>, E> {
        Ok(match self {
            Self::Keep => Update::Keep,
            Self::Clear => Update::Clear,
            Self::Set(value) => Update::Set(convert(value)?),
        })
    }

    pub fn apply<Stored: From<T>>(self, field: &mut Option<Stored>) {
        match self {
            Self::Keep => {}
            Self::Clear => *field = None,
            Self::Set(value) => *field = Some(value.into()),
        }
    }

    /// Refuses a new value that fails `check`, whose error says what to write instead.
    fn check(&self, field: &str, check: impl FnOnce(&T) -> Result<(), String>) -> Result<(), Problem> {
        let Self::Set(value) = self else { return Ok(()) };
        check(value).map_err(|remedy| {
            Problem::new(Code::INVALID_PARAMETER, format!("Bad `{field}`: {remedy}.")).with("field", field)
        })
    }
}

impl<T: serde::Serialize> Update<T> {
    fn summary(&self, field: &str) -> Option<String> {
        match self {
            Self::Keep => None,
            Self::Clear => Some(format!("{field} removed")),
            Self::Set(value) => {
                Some(format!("{field} {:.500}", serde_json::to_string(value).unwrap_or_default()))
            }
        }
    }
}

/// `null` clears a field. With `#[serde(default)]` on the field, leaving it out keeps it.
impl<'de, T: serde::Deserialize<'de>> serde::Deserialize<'de> for Update<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::deserialize(deserializer)?.map_or(Self::Clear, Self::Set))
    }
}

/// Each field that is given replaces the agent's whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentPatch {
    pub visibility: Option<Visibility>,
    pub probe: Update<ProbePolicy>,
    pub overlay: Update<Overlay>,
    pub owner: Update<CompactString>,
    pub contact: Update<CompactString>,
    pub callers: Update<Callers>,
    pub tool_callers: Update<ToolCallers>,
    pub deprecation: Update<Deprecation>,
    pub traffic: Update<Traffic>,
}

impl AgentPatch {
    /// The patch by which a push or a source gives the agent a mode, and keeps the rest of its policy.
    pub fn of_mode(record: &AgentRecord, mode: ProbeMode) -> Self {
        let policy = record.probe.as_deref().unwrap_or(&ProbePolicy::DEFAULT).with_mode(mode);
        Self { probe: Update::Set(policy), ..Self::default() }
    }

    /// `kind` is that of the agent.
    pub fn check(&self, kind: Kind) -> Result<(), Problem> {
        if *self == Self::default() {
            let detail = "Give a field to change, such as `visibility`, `probe` or `overlay`.";
            return Err(Problem::new(Code::INVALID_BODY, detail));
        }
        self.probe.check("probe", ProbePolicy::check)?;
        self.overlay.check("overlay", Overlay::check)?;
        self.owner.check("owner", |owner| check_line(owner))?;
        self.contact.check("contact", |contact| check_line(contact))?;
        self.callers.check("callers", Callers::check)?;
        self.tool_callers.check("toolCallers", |tools| match kind {
            Kind::Mcp => tools.check(),
            Kind::A2a => Err("it is for MCP servers; give an A2A agent `callers`".into()),
        })?;
        self.deprecation.check("deprecation", Deprecation::check)?;
        self.traffic.check("traffic", Traffic::check)
    }

    /// The fields that it sets, with their values, for the audit trail.
    pub fn summary(&self) -> String {
        let fields = [
            self.visibility.map(|visibility| format!("visibility {visibility}")),
            self.probe.summary("probe"),
            self.overlay.summary("overlay"),
            self.owner.summary("owner"),
            self.contact.summary("contact"),
            self.callers.summary("callers"),
            self.tool_callers.summary("toolCallers"),
            self.deprecation.summary("deprecation"),
            self.traffic.summary("traffic"),
        ];
        Vec::from_iter(fields.into_iter().flatten()).join("; ")
    }

    pub fn apply(self, record: &mut AgentRecord) {
        let Self {
            visibility,
            probe,
            overlay,
            owner,
            contact,
            callers,
            tool_callers,
            mut deprecation,
            traffic,
        } = self;
        record.govern(|own| {
            if let (Update::Set(new), Some(old)) = (&mut deprecation, &own.deprecation)
                && new.version == old.version
            {
                new.since = old.since;
            }
            owner.apply(&mut own.owner);
            contact.apply(&mut own.contact);
            callers.apply(&mut own.callers);
            tool_callers.apply(&mut own.tool_callers);
            deprecation.apply(&mut own.deprecation);
            traffic.apply(&mut own.traffic);
        });
        record.visibility = visibility.unwrap_or(record.visibility);
        probe.apply(&mut record.probe);
        overlay.apply(&mut record.overlay);
        // A value that changes nothing is not stored, so that older releases can still read the agent.
        record.probe.take_if(|policy: &mut Arc<_>| **policy == ProbePolicy::DEFAULT);
        record.overlay.take_if(|overlay: &mut Arc<_>| **overlay == Overlay::default());
    }
}
