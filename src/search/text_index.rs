//! Writing the tantivy index, and the immutable snapshots of it that queries read.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use tantivy::fieldnorm::FieldNormReader;
use tantivy::index::SegmentId;
use tantivy::indexer::{IndexWriterOptions, LogMergePolicy};
use tantivy::schema::{FAST, Field, INDEXED, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::{Index, IndexSettings, IndexWriter, InvertedIndexReader, SegmentReader, TantivyDocument, Term};

use super::{DocId, words};
use crate::card::Card;

const ID: &str = "id";

#[derive(Clone, Copy)]
pub struct Fields {
    id: Field,
    /// Stems with their frequencies.
    terms: Field,
    /// Words before stemming, to which prefixes and typos are compared.
    pub spellings: Field,
    /// Whole names and skill ids, each behind the mark of its [`Exact`].
    exact: Field,
}

/// What a query can equal.
#[derive(Clone, Copy)]
pub enum Exact {
    Name,
    SkillId,
}

impl Exact {
    pub fn term(self, key: &str) -> String {
        let mark = match self {
            Self::Name => "n:",
            Self::SkillId => "s:",
        };
        [mark, key].concat()
    }
}

/// The index at one commit.
pub struct Snapshot {
    pub fields: Fields,
    pub segments: Vec<Segment>,
    /// Removed cards count in neither figure, so that scores do not depend on when segments merge.
    pub cards: u32,
    pub mean_length: f32,
}

#[derive(Clone)]
pub struct Segment {
    pub reader: SegmentReader,
    pub terms: Arc<InvertedIndexReader>,
    pub exact: Arc<InvertedIndexReader>,
    pub lengths: FieldNormReader,
    pub ids: Arc<[DocId]>,
    total_length: u64,
}

impl Segment {
    /// `earlier` is the same segment before its latest deletions.
    fn open(segment: &tantivy::Segment, fields: Fields, earlier: Option<&Self>) -> tantivy::Result<Self> {
        let reader = SegmentReader::open(segment)?;
        let lengths = reader.get_fieldnorms_reader(fields.terms)?;
        let ids = match earlier {
            Some(earlier) => earlier.ids.clone(),
            None => reader.fast_fields().u64(ID)?.first_or_default_col(0).iter().collect(),
        };
        Ok(Self {
            terms: reader.inverted_index(fields.terms)?,
            exact: reader.inverted_index(fields.exact)?,
            total_length: reader.doc_ids_alive().map(|doc| u64::from(lengths.fieldnorm(doc))).sum(),
            reader,
            lengths,
            ids,
        })
    }
}

pub struct Writer {
    writer: IndexWriter,
    fields: Fields,
    open: HashMap<SegmentId, Segment>,
}

impl Writer {
    pub fn new() -> tantivy::Result<Self> {
        // Text arrives analysed, so tantivy only has to split it.
        let text = |record, lengths| {
            let indexing = TextFieldIndexing::default().set_tokenizer("whitespace");
            TextOptions::default()
                .set_indexing_options(indexing.set_index_option(record).set_fieldnorms(lengths))
        };
        let mut schema = Schema::builder();
        let fields = Fields {
            id: schema.add_u64_field(ID, INDEXED | FAST),
            terms: schema.add_text_field("terms", text(IndexRecordOption::WithFreqs, true)),
            spellings: schema.add_text_field("spellings", text(IndexRecordOption::Basic, false)),
            exact: schema.add_text_field("exact", text(IndexRecordOption::Basic, false)),
        };
        let settings = IndexSettings { docstore_compress_dedicated_thread: false, ..Default::default() };
        let index = Index::builder().schema(schema.build()).settings(settings).create_in_ram()?;
        let writer = index.writer_with_options(IndexWriterOptions::builder().num_merge_threads(1).build())?;

        // The default treats everything under 10,000 documents as one size, and would keep rewriting it all.
        let mut merging = LogMergePolicy::default();
        merging.set_min_layer_size(64);
        merging.set_min_num_segments(3);
        merging.set_level_log_size(1.5);
        merging.set_del_docs_ratio_before_merge(0.3);
        writer.set_merge_policy(Box::new(merging));
        Ok(Self { writer, fields, open: HashMap::default() })
    }

    /// Applies one batch. Removals come last, since a card can be added and removed within it.
    pub fn commit<'a>(
        &mut self,
        added: impl Iterator<Item = (DocId, &'a str, &'a Card)>,
        removed: &[DocId],
    ) -> tantivy::Result<()> {
        let mut known_terms = HashMap::default();
        for (id, name, card) in added {
            self.writer.add_document(self.document(id, name, card, &mut known_terms))?;
        }
        for &id in removed {
            self.writer.delete_term(Term::from_field_u64(self.fields.id, id));
        }
        self.writer.commit().map(drop)
    }

    fn document(
        &self,
        id: DocId,
        name: &str,
        card: &Card,
        known_terms: &mut HashMap<CompactString, Option<CompactString>>,
    ) -> TantivyDocument {
        let (mut terms, mut spellings) = (String::new(), String::new());
        for text in words::card_texts(name, card) {
            words::for_each_word(text, |word| {
                if let Some(term) = known_terms.entry(word.into()).or_insert_with(|| words::term(word)) {
                    terms.extend([term.as_str(), " "]);
                    if words::is_spelled(word) {
                        spellings.extend([word, " "]);
                    }
                }
            });
        }
        let mut document = TantivyDocument::new();
        document.add_u64(self.fields.id, id);
        document.add_text(self.fields.terms, terms);
        document.add_text(self.fields.spellings, spellings);
        let skill_ids = card.skills.iter().map(|skill| (Exact::SkillId, skill.id.as_str()));
        for (kind, text) in [(Exact::Name, name), (Exact::Name, &card.name)].into_iter().chain(skill_ids) {
            document.add_text(self.fields.exact, kind.term(&words::exact_key(text)));
        }
        document
    }

    /// Opens only the segments that changed since the last snapshot.
    pub fn snapshot(&mut self) -> tantivy::Result<Snapshot> {
        let mut segments = Vec::new();
        for segment in self.writer.index().searchable_segments()? {
            segments.push(match self.open.get(&segment.id()) {
                Some(open) if open.reader.delete_opstamp() == segment.meta().delete_opstamp() => open.clone(),
                earlier => Segment::open(&segment, self.fields, earlier)?,
            });
        }
        self.open = segments.iter().map(|segment| (segment.reader.segment_id(), segment.clone())).collect();
        let cards: u32 = segments.iter().map(|segment| segment.reader.num_docs()).sum();
        let total_length: u64 = segments.iter().map(|segment| segment.total_length).sum();
        let mean_length = total_length.max(1) as f32 / cards.max(1) as f32;
        Ok(Snapshot { fields: self.fields, segments, cards, mean_length })
    }
}
