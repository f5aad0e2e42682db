//! `callsign review` and `callsign block`.

use anyhow::{bail, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::common::Common;
use super::output::{self, items, line, text};
use crate::model::AgentId;

/// Too many to mistake one set of claims for another, or to craft one that looks alike.
const DIGEST_DIGITS: usize = 24;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the claims that wait for approval
    List {
        /// Show the rejected ones instead
        #[arg(long)]
        rejected: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Serve these claims from now on
    Approve(Decision),
    /// Keep these claims from being served
    Reject(Decision),
}

#[derive(clap::Args)]
pub struct Decision {
    /// NAME or NAMESPACE/NAME
    agent: AgentId,
    /// As `callsign review list` shows it
    digest: String,
    /// For the audit trail. The agent's team is shown that of a rejection
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::List { rejected, common } => {
                let state = if rejected { "rejected" } else { "waiting" };
                let (path, none) = (format!("/v1/reviews?state={state}"), format!("No claims are {state}."));
                common.list(&path, &none, |all| all.iter().try_for_each(print)).await
            }
            Self::Approve(decision) => decision.make("approve", "Approved").await,
            Self::Reject(decision) => decision.make("reject", "Rejected").await,
        }
    }
}

impl Decision {
    async fn make(self, decision: &str, done: &str) -> anyhow::Result<()> {
        let Self { agent, digest, reason, common } = self;
        ensure!(
            digest.len() >= DIGEST_DIGITS,
            "give at least {DIGEST_DIGITS} digits of the digest, as `callsign review list` shows"
        );
        let (client, path) = (common.connection.open()?, format!("/v1/agents/{agent}/review"));
        let running = client.json(client.request(Method::GET, &path)).await?;
        let Some(whole) =
            items(&running["items"]).iter().map(|it| text(&it["digest"])).find(|it| it.starts_with(&digest))
        else {
            bail!("{agent} has no claims with that digest now; read them again with `callsign review list`");
        };
        let body = json!({"digest": whole, "decision": decision, "reason": reason});
        common.change(Method::POST, &path, body, format!("{done} the claims {digest} of {agent}.")).await
    }
}

/// All the text that would be served, since that is what a reviewer judges.
fn print(review: &Value) -> anyhow::Result<()> {
    let claims = &review["claims"];
    line(format!("{} {:.DIGEST_DIGITS$}", text(&review["agent"]), text(&review["digest"])))?;
    review["reason"].as_str().iter().try_for_each(|reason| line(format!("  rejected: {reason}")))?;
    line(format!("  {}: {}", text(&claims["name"]), text(&claims["description"])))?;
    for skill in items(&claims["skills"]) {
        let [id, name, description] = ["id", "name", "description"].map(|member| text(&skill[member]));
        line(format!("  skill {id} ({name}): {description}"))?;
        let mut lists = ["tags", "examples"].into_iter().filter(|list| !items(&skill[list]).is_empty());
        lists.try_for_each(|list| line(format!("    {list}: {}", text(&skill[list]))))?;
    }
    items(&review["diff"]["changes"])
        .iter()
        .try_for_each(|change| line(format!("  * {}", text(&change["summary"]))))
}

#[derive(clap::Args)]
pub struct BlockArgs {
    /// NAME or NAMESPACE/NAME. It need not be registered. Without it, the blocks are listed
    agent: Option<AgentId>,
    /// The agent's team is shown it
    #[arg(long, requires = "agent")]
    reason: Option<String>,
    /// Lift the block
    #[arg(long, requires = "agent", conflicts_with = "reason")]
    undo: bool,
    #[command(flatten)]
    common: Common,
}

impl BlockArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { agent, reason, undo, common } = self;
        let Some(agent) = agent else {
            let row = |block: &Value| ["agent", "at", "reason"].map(|name| text(&block[name]));
            let print = |all: &[Value]| output::table(["AGENT", "SINCE", "REASON"], all.iter().map(row));
            return common.list("/v1/blocks", "No agent is blocked.", print).await;
        };
        let path = format!("/v1/agents/{agent}/block");
        if undo {
            return common
                .change(Method::DELETE, &path, Value::Null, format!("{agent} is not blocked."))
                .await;
        }
        common.change(Method::PUT, &path, json!({"reason": reason}), format!("Blocked {agent}.")).await?;
        if common.connection.open()?.find(&format!("/v1/agents/{agent}")).await?.is_none() {
            output::note(format!("note: {agent} is not registered. The block holds once it is."));
        }
        Ok(())
    }
}
