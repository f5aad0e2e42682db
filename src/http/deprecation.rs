//! The headers that tell a caller of a deprecation: RFC 9745 and RFC 8594.

use actix_web::HttpResponse;
use actix_web::http::header::{HeaderName, HeaderValue};

use crate::model::Deprecation;

pub fn with_deprecation(mut response: HttpResponse, deprecation: Option<&Deprecation>) -> HttpResponse {
    let Some(Deprecation { since, sunset, .. }) = deprecation else { return response };
    // A sunset may not precede its deprecation.
    let since = sunset.map_or(*since, |sunset| sunset.min(*since));
    let headers = [
        ("deprecation", Some(format!("@{}", since.timestamp()))),
        ("sunset", sunset.map(|sunset| sunset.format("%a, %d %b %Y %H:%M:%S GMT").to_string())),
    ];
    for (name, value) in headers {
        if let Some(Ok(value)) = value.map(HeaderValue::try_from) {
            response.headers_mut().insert(HeaderName::from_static(name), value);
        }
    }
    response
}
