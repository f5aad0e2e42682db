//! What the JSON-RPC doors have in common.

use actix_web::HttpResponse;
use serde_json::json;

use crate::http::refusal;
use crate::model::Problem;

/// Turns a JSON-RPC call away before it is read.
pub fn rpc_refusal(problem: Problem) -> HttpResponse {
    let code = if problem.code.1 >= 500 { -32603 } else { -32600 };
    refusal(
        &problem,
        &json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": problem.detail}}),
    )
}
