//! Why a call has no answer.

use http::HeaderValue;

use crate::model::{AgentId, Problem};
use crate::protocol::a2a::{self, ErrorKind};

/// How a call ended, for the log and the metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Answered,
    /// The agent answered with an error, or refused the credentials.
    AgentError,
    /// The agent's reply was not A2A, or too large.
    InvalidReply,
    /// No instance could be reached, or the exchange broke off.
    Unavailable,
    /// The gateway turned the call away.
    Refused,
    /// The caller hung up.
    Abandoned,
}

impl Outcome {
    pub const ALL: [Self; 6] = [
        Self::Answered,
        Self::AgentError,
        Self::InvalidReply,
        Self::Unavailable,
        Self::Refused,
        Self::Abandoned,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::AgentError => "agent_error",
            Self::InvalidReply => "invalid_reply",
            Self::Unavailable => "unavailable",
            Self::Refused => "refused",
            Self::Abandoned => "abandoned",
        }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub error: a2a::Error,
    pub outcome: Outcome,
    /// The `WWW-Authenticate` headers of a 401 or 403.
    pub challenges: Vec<HeaderValue>,
}

impl Failure {
    pub(super) fn new(outcome: Outcome, error: a2a::Error) -> Self {
        Self { error, outcome, challenges: Vec::new() }
    }

    pub(super) fn unavailable(message: String) -> Self {
        Self::new(Outcome::Unavailable, ErrorKind::Internal.because(message).with_status(503))
    }

    /// `what` tells how the reply was wrong. It never quotes the reply, which may come from any private host.
    pub(super) fn invalid_reply(agent: &AgentId, what: impl std::fmt::Display) -> Self {
        Self::new(Outcome::InvalidReply, ErrorKind::InvalidAgentResponse.because(format!("{agent} {what}.")))
    }
}

impl From<a2a::Error> for Failure {
    fn from(error: a2a::Error) -> Self {
        Self::new(Outcome::Refused, error)
    }
}

impl From<ErrorKind> for Failure {
    fn from(kind: ErrorKind) -> Self {
        a2a::Error::from(kind).into()
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let status = problem.code.1;
        let kind = if status >= 500 { ErrorKind::Internal } else { ErrorKind::InvalidRequest };
        let challenges = Vec::from_iter((status == 401).then_some(HeaderValue::from_static("Bearer")));
        Self { challenges, ..kind.because(problem.detail).with_status(status).into() }
    }
}
