//! Learning from a few sample sentences what a model's cosines mean, and which scripts it can read.

use super::script::Script;
use super::vectors::QueryVector;

const ENGLISH: [&str; 3] =
    ["Will it rain tomorrow?", "Transfer money to my bank account", "Find a recipe for chicken soup"];

/// The same sentences in other scripts.
const TRANSLATIONS: [(Script, [&str; 3]); 8] = [
    (Script::Han, ["明天会下雨吗？", "把钱转到我的银行账户", "找一份鸡汤的食谱"]),
    (Script::Kana, ["明日は雨が降りますか？", "私の銀行口座にお金を振り込む", "チキンスープのレシピを探す"]),
    (
        Script::Hangul,
        ["내일 비가 올까요?", "내 은행 계좌로 돈을 이체해 주세요", "닭고기 수프 요리법을 찾아 주세요"],
    ),
    (Script::Thai, ["พรุ่งนี้ฝนจะตกไหม", "โอนเงินเข้าบัญชีธนาคารของฉัน", "หาสูตรซุปไก่"]),
    (
        Script::Cyrillic,
        ["Завтра будет дождь?", "Переведи деньги на мой банковский счёт", "Найди рецепт куриного супа"],
    ),
    (Script::Arabic, ["هل ستمطر غدا؟", "حول المال إلى حسابي المصرفي", "ابحث عن وصفة لحساء الدجاج"]),
    (Script::Devanagari, ["क्या कल बारिश होगी?", "मेरे बैंक खाते में पैसे भेजें", "चिकन सूप की रेसिपी खोजें"]),
    // Greek stands for the scripts that have no sentences of their own.
    (
        Script::Other,
        [
            "Θα βρέξει αύριο;",
            "Μετάφερε χρήματα στον τραπεζικό μου λογαριασμό",
            "Βρες μια συνταγή για κοτόσουπα",
        ],
    ),
];

/// How much nearer a translation must be than the other sentences for its script to count as read.
const TRANSLATION_MARGIN: f32 = 0.25;

pub fn samples() -> Vec<&'static str> {
    ENGLISH.into_iter().chain(TRANSLATIONS.iter().flat_map(|(_, sentences)| *sentences)).collect()
}

#[derive(Debug)]
pub struct Calibration {
    /// The cosine of texts that have nothing in common: near 0 for some models, over 0.7 for others.
    unrelated: f32,
    scripts: Vec<Script>,
}

impl Calibration {
    /// `vectors` are those of [`samples`].
    pub fn new(vectors: &[&[u8]]) -> Self {
        let (english, translations) = vectors.split_at(ENGLISH.len());
        let unrelated = mean_cosine(english, english, |a, b| a != b).clamp(0.0, 0.9);
        let read = TRANSLATIONS.iter().zip(translations.chunks(ENGLISH.len())).filter(|(_, vectors)| {
            let margin =
                mean_cosine(english, vectors, |a, b| a == b) - mean_cosine(english, vectors, |a, b| a != b);
            margin / (1.0 - unrelated) > TRANSLATION_MARGIN
        });
        let scripts = [Script::Latin].into_iter().chain(read.map(|((script, _), _)| *script)).collect();
        Self { unrelated, scripts }
    }

    /// 0 for unrelated texts and 1 for equal ones, whatever the model.
    pub fn similarity(&self, cosine: f32) -> f32 {
        (cosine - self.unrelated) / (1.0 - self.unrelated)
    }

    /// How far two cosines are apart whose similarities differ by `difference`.
    pub fn cosine_difference(&self, difference: f32) -> f32 {
        difference * (1.0 - self.unrelated)
    }

    /// The share of a text's letters that the model can read.
    pub fn readable(&self, text: &str) -> f32 {
        let (mut read, mut all) = (0, 0);
        for script in text.chars().filter_map(Script::of) {
            all += script.density();
            read += if self.scripts.contains(&script) { script.density() } else { 0 };
        }
        read as f32 / all.max(1) as f32
    }
}

fn mean_cosine(left: &[&[u8]], right: &[&[u8]], counts: fn(usize, usize) -> bool) -> f32 {
    let pairs = (0..left.len()).flat_map(|a| (0..right.len()).map(move |b| (a, b)));
    let cosines: Vec<f32> = pairs
        .filter(|&(a, b)| counts(a, b))
        .map(|(a, b)| QueryVector::new(left[a]).cosine(right[b]))
        .collect();
    cosines.iter().sum::<f32>() / cosines.len() as f32
}
