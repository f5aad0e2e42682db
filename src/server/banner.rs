//! What a node prints once it is ready.

use std::io::Write;
use std::path::Path;

use crate::app::App;
use crate::demo::Fleet;
use crate::relay::Mode;
use crate::store::Location;

pub fn print(app: &App, url: &str, store: &Location, token_file: Option<&Path>, demo: Option<&Fleet>) {
    let mut lines = vec![
        format!("Callsign {} is ready.", env!("CARGO_PKG_VERSION")),
        format!("  Catalogue and API  {url}  (reference: {url}/docs)"),
        match &app.dns {
            Some((zone, address)) => format!("  DNS                {address}  (zone {zone})"),
            None => "  DNS                off".into(),
        },
        format!("  Store              {store}"),
        match token_file {
            Some(file) => format!("  Admin token        in {}", file.display()),
            None => "  Admin token        as given by --admin-token or CALLSIGN_ADMIN_TOKEN".into(),
        },
    ];
    if let Some(fleet) = demo {
        lines.push(format!("\n{} demo agents are running. Open {url} or try:", fleet.agent_count()));
        lines.push(format!("  curl '{url}/v1/resolve?skill=translate'"));
        lines.push(format!("  curl '{url}/v1/agents?q=where+is+my+order'"));
        if let Some((zone, address)) = &app.dns {
            lines.push(format!("  dig @{} -p {} translate.skill.{zone} SRV", address.ip(), address.port()));
        }
        let program = std::env::args().next().unwrap_or_else(|| "callsign".into());
        if let Some(gateway) = app.gateway() {
            // The command line finds both the address and the token in the data folder.
            let registry =
                match token_file.and_then(Path::parent).filter(|_| gateway.mode == Some(Mode::Tokens)) {
                    Some(folder) => format!("--data-dir '{}'", folder.display()),
                    None => format!("--url {url}"),
                };
            lines.push(format!("  {program} call {registry} --skill find_room 'A room for 6 people'"));
        }
        lines.push(format!("  {program} search --url {url}"));
        lines.push(format!("  {program} watch --url {url}\n"));
        lines.extend(fleet.hints());
    }
    // A closed standard output is no reason to stop serving.
    writeln!(std::io::stdout(), "{}", lines.join("\n")).ok();
}
