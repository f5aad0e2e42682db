//! What the JSON-RPC doors have in common.

use actix_web::HttpResponse;

use crate::http::refusal;
use crate::model::Problem;
use crate::protocol::jsonrpc;

/// Turns a JSON-RPC call away before it is read.
pub fn rpc_refusal(problem: Problem) -> HttpResponse {
    let code = if problem.code.1 >= 500 { jsonrpc::INTERNAL_ERROR } else { jsonrpc::INVALID_REQUEST };
    refusal(&problem, &jsonrpc::refusal(code, &problem.detail))
}
