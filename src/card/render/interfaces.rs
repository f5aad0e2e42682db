//! Interfaces, written so that each SDK can pick one that it speaks.

use serde_json::{Value, json};

use super::{Dialect, put};
use crate::card::{Binding, Code, Interface, Warning};

pub fn write(out: &mut Value, interfaces: &[Interface], dialect: Dialect, warnings: &mut Vec<Warning>) {
    // A card needs some interface, so foreign loopback ones stay where there is no other.
    let has_reachable = interfaces.iter().any(|interface| !interface.foreign_loopback);
    let mut shown: Vec<(usize, &Interface)> = Vec::new();
    for (index, interface) in interfaces.iter().enumerate() {
        if interface.foreign_loopback && has_reachable {
            warnings.push(warning(
                Code::InterfaceWithheld,
                index,
                "a loopback address from another host is left out",
            ));
            continue;
        }
        if version(interface) != interface.protocol_version {
            let message =
                "this interface is given as 0.3, as current SDKs find no transport for an older version";
            warnings.push(warning(Code::VersionRaised, index, message));
        }
        if !shown.iter().any(|(_, other)| identity(other) == identity(interface)) {
            shown.push((index, interface));
        }
    }
    if dialect.has_v1() {
        out["supportedInterfaces"] = shown.iter().map(|(_, interface)| modern(interface)).collect();
    }
    if dialect.has_v03() {
        write_legacy(out, &shown, dialect, warnings);
    }
}

fn warning(code: Code, index: usize, message: &str) -> Warning {
    Warning::new(code, format!("/supportedInterfaces/{index}"), message)
}

fn version(interface: &Interface) -> &str {
    match interface.protocol_version.as_str() {
        "0.1" | "0.2" if interface.binding != Binding::Mcp => "0.3",
        version => version,
    }
}

fn identity(interface: &Interface) -> (&str, &Binding, &str, Option<&str>) {
    (&interface.url, &interface.binding, version(interface), interface.tenant.as_deref())
}

fn modern(interface: &Interface) -> Value {
    let mut out = json!({"url": interface.url, "protocolBinding": interface.binding.as_str(), "protocolVersion": version(interface)});
    put(&mut out, "tenant", json!(interface.tenant));
    out
}

fn write_legacy(
    out: &mut Value,
    shown: &[(usize, &Interface)],
    dialect: Dialect,
    warnings: &mut Vec<Warning>,
) {
    let speaks_0x = |interface: &Interface| version(interface).starts_with("0.");
    // 0.2 clients get the hybrid, and send JSON-RPC to the root `url` whatever its transport.
    let unsuitability = |interface: &Interface| {
        let fails_02 = dialect == Dialect::Hybrid && interface.binding != Binding::JsonRpc;
        (!interface.binding.is_standard(), !speaks_0x(interface), fails_02)
    };
    let Some(&(root_index, root)) = shown.iter().min_by_key(|(_, interface)| unsuitability(interface)) else {
        return;
    };
    out["url"] = json!(root.url);
    out["preferredTransport"] = json!(root.binding.as_str());
    out["protocolVersion"] = json!(if version(root) == "0.3" { "0.3.0" } else { version(root) });
    let mut additional = Vec::new();
    for &(index, interface) in shown {
        let fits = version(interface) == version(root);
        let entry = json!({"url": interface.url, "transport": interface.binding.as_str()});
        if fits && !additional.contains(&entry) {
            additional.push(entry);
        }
        if dialect == Dialect::V03 && !fits {
            let message = "a 0.3 card has one protocol version, so this interface is left out";
            warnings.push(warning(Code::NotExpressible, index, message));
        } else if dialect == Dialect::V03 && interface.tenant.is_some() {
            warnings.push(warning(Code::NotExpressible, index, "0.3 has no `tenant`, so it is left out"));
        }
    }
    if additional.len() > 1 {
        out["additionalInterfaces"] = additional.into();
    }
    if dialect == Dialect::V03 && !speaks_0x(root) {
        let message =
            "no interface speaks A2A 0.x, so a 0.3 client can read this card but not call the agent";
        warnings.push(warning(Code::NotExpressible, root_index, message));
    }
}
