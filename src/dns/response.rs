//! Writing one response within its size. The buffers are kept from one response to the next.
//!
//! Hickory reads the questions. Its writer is not used, since it allocates for every name and sets TC when only
//! an additional record is left out.

use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::HashSet;
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::RecordType;

pub const HEADER: usize = 12;
/// Passes any path without fragments.
const LARGEST_UDP: u16 = 1232;
const PLAIN_UDP: u16 = 512;
const OPT_LENGTH: usize = 11;
/// Owner, type, class, time to live and length.
pub const RECORD_OVERHEAD: usize = 12;
/// A compressed name can point no further.
const FURTHEST_POINTER: usize = 0x3fff;
const TTL: u32 = 5;
pub const NEGATIVE_TTL: u32 = 1;

// In the header's third byte.
pub const IS_RESPONSE: u8 = 0x80;
pub const OPCODE: u8 = 0x78;
const AUTHORITATIVE: u8 = 0x04;
const TRUNCATED: u8 = 0x02;
const RECURSION_DESIRED: u8 = 0x01;
// In its fourth.
const CHECKING_DISABLED: u8 = 0x10;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

/// By the place of its count in the header.
#[derive(Clone, Copy)]
enum Section {
    Question = 4,
    Answer = 6,
    Authority = 8,
    Additional = 10,
}

pub struct Response {
    transport: Transport,
    bytes: Vec<u8>,
    /// The most bytes before the OPT record.
    room: usize,
    /// With EDNS, the question's DNSSEC OK bit.
    edns: Option<bool>,
    is_full: bool,
    /// Hashes of what has been written, since a record must not come twice.
    seen: HashSet<u64>,
    /// Where the answers name an address as their target.
    glue: Vec<(usize, IpAddr)>,
}

impl Response {
    pub fn new(transport: Transport) -> Self {
        let (bytes, seen, glue) = Default::default();
        Self { transport, bytes, room: 0, edns: None, is_full: false, seen, glue }
    }

    /// Starts over, in reply to a packet with this header.
    pub fn begin(&mut self, header: &[u8; HEADER]) {
        let flags = IS_RESPONSE | header[2] & (OPCODE | RECURSION_DESIRED);
        self.bytes.clear();
        self.bytes.extend([header[0], header[1], flags, header[3] & CHECKING_DISABLED]);
        self.bytes.resize(HEADER, 0);
        self.seen.clear();
        self.glue.clear();
        (self.edns, self.is_full) = (None, false);
    }

    /// Repeats the question in its own letter case, and takes the size that the asker can receive.
    pub fn repeat(&mut self, request: &Message, question: &Query) {
        self.edns = request.edns.as_ref().map(|edns| edns.flags().dnssec_ok);
        let size = match self.transport {
            Transport::Udp => request.max_payload().clamp(PLAIN_UDP, LARGEST_UDP),
            Transport::Tcp => u16::MAX,
        };
        self.room = usize::from(size) - self.edns.map_or(0, |_| OPT_LENGTH);
        question.name().iter().for_each(|label| put_string(&mut self.bytes, label));
        self.bytes.push(0);
        self.bytes.extend(u16::from(question.query_type()).to_be_bytes());
        self.bytes.extend(u16::from(question.query_class()).to_be_bytes());
        self.count(Section::Question);
    }

    pub fn room(&self) -> usize {
        self.room
    }

    /// Whether an answer had to be left out.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn has_nothing_to_give(&self) -> bool {
        !self.is_full && self.counted(Section::Answer) == 0
    }

    /// Adds a record of the asked name, unless it is there already.
    pub fn answer(&mut self, kind: RecordType, data: &[u8]) {
        self.answer_with_glue(kind, data, None);
    }

    /// `glue` is where in `data` a target's name starts, and the address that it stands for.
    pub fn answer_with_glue(&mut self, kind: RecordType, data: &[u8], glue: Option<(usize, IpAddr)>) {
        if self.is_full || !self.seen.insert(self.seen.hasher().hash_one(data)) {
            return;
        }
        let start = self.bytes.len() + RECORD_OVERHEAD;
        self.is_full = !self.record(Section::Answer, HEADER, kind, TTL, data);
        self.glue.extend(glue.map(|(at, address)| (start + at, address)));
    }

    /// The SOA by which a negative answer is cached. The zone starts `zone_at` bytes into the asked name.
    pub fn deny(&mut self, zone_at: usize, soa: &[u8]) {
        self.record(Section::Authority, HEADER + zone_at, RecordType::SOA, NEGATIVE_TTL, soa);
    }

    pub fn finish(&mut self, code: ResponseCode) -> &[u8] {
        if matches!(code, ResponseCode::NoError | ResponseCode::NXDomain) {
            self.bytes[2] |= AUTHORITATIVE;
        }
        // After TCP there is nothing to fall back on, and resolvers would discard the answer.
        if self.is_full && self.transport == Transport::Udp {
            self.bytes[2] |= TRUNCATED;
        }
        self.bytes[3] |= code.low();
        if !self.is_full {
            self.add_glue();
        }
        if let Some(dnssec_ok) = self.edns {
            self.bytes.push(0);
            self.bytes.extend(u16::from(RecordType::OPT).to_be_bytes());
            self.bytes.extend(LARGEST_UDP.to_be_bytes());
            self.bytes.extend([code.high(), 0, u8::from(dnssec_ok) << 7, 0, 0, 0]);
            self.count(Section::Additional);
        }
        &self.bytes
    }

    /// As much as fits. The rest can be asked for, so leaving it out is no truncation.
    fn add_glue(&mut self) {
        for index in 0..self.glue.len() {
            let (owner, address) = self.glue[index];
            if owner <= FURTHEST_POINTER && self.seen.insert(self.seen.hasher().hash_one(address)) {
                match address {
                    IpAddr::V4(ip) => {
                        self.record(Section::Additional, owner, RecordType::A, TTL, &ip.octets())
                    }
                    IpAddr::V6(ip) => {
                        self.record(Section::Additional, owner, RecordType::AAAA, TTL, &ip.octets())
                    }
                };
            }
        }
    }

    /// `owner` is where the record's name already stands. Returns whether the record fits.
    fn record(&mut self, section: Section, owner: usize, kind: RecordType, ttl: u32, data: &[u8]) -> bool {
        const POINTER: u16 = 0xc000;
        const INTERNET: u16 = 1;
        let fits = self.bytes.len() + RECORD_OVERHEAD + data.len() <= self.room;
        if fits {
            self.bytes.extend((POINTER | owner as u16).to_be_bytes());
            self.bytes.extend(u16::from(kind).to_be_bytes());
            self.bytes.extend(INTERNET.to_be_bytes());
            self.bytes.extend(ttl.to_be_bytes());
            self.bytes.extend((data.len() as u16).to_be_bytes());
            self.bytes.extend(data);
            self.count(section);
        }
        fits
    }

    fn counted(&self, section: Section) -> u16 {
        u16::from_be_bytes([self.bytes[section as usize], self.bytes[section as usize + 1]])
    }

    fn count(&mut self, section: Section) {
        let count = self.counted(section) + 1;
        self.bytes[section as usize..][..2].copy_from_slice(&count.to_be_bytes());
    }
}

/// A label or a TXT string, which the caller has kept within 255 bytes.
pub fn put_string(data: &mut Vec<u8>, string: &[u8]) {
    data.push(string.len() as u8);
    data.extend(string);
}
