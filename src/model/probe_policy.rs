//! How one agent's endpoints are probed, where its owner wants that to differ from the default.

use std::time::Duration;

use serde::{Deserialize, Serialize};

words! {
    ProbeMode {
        /// Asks for a task that does not exist, or greets an MCP server.
        A2a = "a2a",
        /// Sends a GET to a path, and takes any 2xx as healthy.
        Http = "http",
        /// Sends nothing. The agent's health is `unknown`, and it is handed out.
        Off = "off",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbePolicy {
    pub mode: ProbeMode,
    /// For [`ProbeMode::Http`]: a path on the endpoint's origin, perhaps with a query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

impl ProbePolicy {
    pub const DEFAULT: Self = Self { mode: ProbeMode::A2a, path: None, interval: None, timeout: None };

    /// The error says what to write instead.
    pub fn check(&self) -> Result<(), String> {
        let Some(path) = &self.path else { return Ok(()) };
        if self.mode != ProbeMode::Http {
            return Err("give `path` only with the mode `http`".into());
        }
        let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\#".contains(&byte));
        if is_plain && path.starts_with('/') && !path.starts_with("//") && path.len() <= 1024 {
            return Ok(());
        }
        Err("write `path` as in a URL, starting with one slash, such as /healthz".into())
    }

    /// The policy after a push or a source has named a mode.
    pub fn with_mode(&self, mode: ProbeMode) -> Self {
        Self { mode, path: self.path.clone().filter(|_| mode == ProbeMode::Http), ..*self }
    }
}
