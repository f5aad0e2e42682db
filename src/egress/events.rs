//! Finds the JSON-RPC response in a stream of server-sent events, which a server may keep open after it.

use serde_json::Value;

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    after_cr: bool,
}

impl Events {
    /// Takes the next bytes, and gives the data of the first complete event that is a response.
    pub fn feed(&mut self, chunk: &[u8]) -> Option<Vec<u8>> {
        for &byte in chunk {
            match (byte, std::mem::replace(&mut self.after_cr, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) if self.line.is_empty() => {
                    let data = std::mem::take(&mut self.data);
                    if is_response(&data) {
                        return Some(data.trim_ascii().to_vec());
                    }
                }
                (b'\n' | b'\r', _) => {
                    if let Some(data) = self.line.strip_prefix(b"data:") {
                        self.data.extend(data.iter().chain(b"\n"));
                    }
                    self.line.clear();
                }
                _ => self.line.push(byte),
            }
        }
        None
    }
}

fn is_response(data: &[u8]) -> bool {
    serde_json::from_slice::<Value>(data).is_ok_and(|v| v.get("result").or(v.get("error")).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_response_is_found_however_the_stream_is_cut() {
        let stream = ": hi\n\ndata:\n\ndata: {\"method\":\"log\"}\n\nevent: m\ndata: {\"id\":1,\ndata:\"result\":2}\n\n";
        for ending in ["\n", "\r\n", "\r"] {
            for size in 1..stream.len() {
                let mut events = Events::default();
                let found = stream.replace('\n', ending).as_bytes().chunks(size).find_map(|c| events.feed(c));
                assert_eq!(found.unwrap(), b"{\"id\":1,\n\"result\":2}");
            }
        }
    }
}
