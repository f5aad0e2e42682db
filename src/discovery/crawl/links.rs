//! The addresses that documents point to: `Link` headers, link tags and relative URLs.

use http::HeaderMap;
use http::header::LINK;
use url::Url;

/// The most manifests that one page or robots.txt may name.
pub const MAX_LINKS: usize = 16;
pub const MAX_URL_LENGTH: usize = 2048;

/// Resolves an address found in the document at `base`.
pub fn resolve(base: &Url, reference: &str) -> Result<Url, String> {
    if reference.trim().is_empty() {
        return Err("its URL is empty".into());
    }
    let mut url = base.join(reference).map_err(|error| format!("its URL is not valid ({error})"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(format!("its URL has the scheme {:?}, not http or https", url.scheme()));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("its URL holds credentials".into());
    }
    url.set_fragment(None);
    if url.as_str().len() > MAX_URL_LENGTH {
        return Err(format!("its URL is longer than {MAX_URL_LENGTH} characters"));
    }
    Ok(url)
}

/// The manifests that a page links to.
pub fn manifests(base: &Url, headers: &HeaderMap, body: &[u8]) -> Vec<Url> {
    let headers = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
    let references = headers.flat_map(in_header).chain(in_html(&String::from_utf8_lossy(body)));
    references.filter_map(|reference| resolve(base, &reference).ok()).take(MAX_LINKS).collect()
}

fn names_manifest(rel: &str) -> bool {
    rel.split_whitespace()
        .any(|rel| rel.eq_ignore_ascii_case("ard") || rel.eq_ignore_ascii_case("ai-catalog"))
}

fn in_header(value: &str) -> impl Iterator<Item = String> {
    value.split('<').filter_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let mut parameters = parameters.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
        let (_, rel) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))?;
        names_manifest(rel.trim().trim_matches('"')).then(|| target.to_owned())
    })
}

fn in_html(html: &str) -> Vec<String> {
    let Ok(dom) = tl::parse(html, tl::ParserOptions::default()) else { return Vec::new() };
    let tags = dom.nodes().iter().filter_map(tl::Node::as_tag);
    tags.filter(|tag| tag.name().as_bytes().eq_ignore_ascii_case(b"link"))
        .filter_map(|tag| {
            let attribute =
                |wanted: &str| tag.attributes().iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?.1;
            let href = attribute("href")?.replace("&amp;", "&");
            names_manifest(&attribute("rel")?).then_some(href)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_read_from_headers_and_tags() {
        let header =
            r#"</s.css>; rel=preload, </a,b.json>; type="x"; REL="alternate ard", <c.json>;rel=ai-catalog"#;
        let headers = HeaderMap::from_iter([(LINK, header.parse().unwrap())]);
        let html =
            br#"<!doctype html><head><link rel="icon" href="/i.png"><!-- <link rel="ard" href="/old"> -->
            <LINK HREF='../d.json?a=1&amp;b=2' REL="AI-Catalog" /><link rel="ard" href="file:///x"></head>"#;
        let found = manifests(&Url::parse("http://h.example/p/").unwrap(), &headers, html);
        let found = Vec::from_iter(found.iter().map(|url| &url[url::Position::BeforePath..]));
        assert_eq!(found, ["/a,b.json", "/p/c.json", "/d.json?a=1&b=2"]);
    }
}
