//! Using MCP servers through the gateway.

use std::sync::Arc;

use futures_util::FutureExt;
use rmcp::model::CallToolResult;
use serde_json::Value;

use super::App;
use crate::model::{Caller, Code, Kind, Problem};
use crate::protocol::mcp::METADATA_PATH;
pub use crate::relay::mcp::{McpBody, McpReply, McpRequest, ToolProgress};
use crate::relay::{Address, Admission, CallerHeaders, Failure};

impl App {
    /// Calls a tool of an MCP server, through the gateway. With the result comes its size, roughly.
    pub async fn call_tool(
        &self,
        caller: &Arc<Caller>,
        address: Address,
        (tool, arguments): (&str, Value),
        headers: &CallerHeaders,
        progress: Option<ToolProgress>,
    ) -> Result<(CallToolResult, usize), Failure> {
        if let Some(server) = address.named_agent()
            && self.agent(caller, server).await?.record.kind != Kind::Mcp
        {
            let detail =
                format!("{server} is an A2A agent, which takes messages and has no tools. Use call_agent.");
            return Err(Problem::new(Code::KIND_CONFLICT, detail).into());
        }
        self.admit_call(caller, address, headers.clone(), Some(0))
            .await?
            .call_tool(tool, arguments, progress)
            .await
    }

    /// Lets in a request to a server's MCP URL, whose body is yet to be read.
    pub async fn admit_mcp(
        &self,
        caller: &Arc<Caller>,
        address: Address,
        headers: CallerHeaders,
        size: Option<usize>,
    ) -> Result<Admission, Failure> {
        // A client signs its user in only at a 401. A private server and one that does not exist get the same.
        let is_unseen = match address.named_agent() {
            Some(server) if caller.is_anonymous() && self.has_identity_provider() => {
                self.agent(caller, server).await.is_err()
            }
            _ => false,
        };
        let admission = self.admit_call(caller, address, headers, size).await;
        if !is_unseen {
            return admission;
        }
        let failure = Problem::needs_token("No public MCP server is at this URL.").into();
        Err(match admission {
            Ok(admission) => admission.refuse(failure),
            Err(_) => failure,
        })
    }

    /// Relays an admitted request. A stream that only listens lasts as long as `token` works.
    pub async fn relay_mcp(
        self: Arc<Self>,
        admission: Admission,
        token: Option<&str>,
        request: McpRequest,
    ) -> McpReply {
        let token = token.map(Arc::<str>::from);
        let readmit = move || {
            let (app, token) = (self.clone(), token.clone());
            async move { app.admit(token.as_deref()).await.ok() }.boxed()
        };
        admission.relay_mcp(request, Box::new(readmit)).await
    }

    /// The `WWW-Authenticate` that tells a client of the MCP endpoint at `path` where to sign in. `None` without an
    /// identity provider.
    pub fn mcp_challenge(&self, path: &str) -> Option<String> {
        let path = path.trim_end_matches('/').replace('"', "%22").replace('\\', "%5C");
        self.has_identity_provider()
            .then(|| format!("Bearer resource_metadata=\"{}{METADATA_PATH}{path}\"", self.public_url))
    }
}
