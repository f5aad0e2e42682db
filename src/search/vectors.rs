//! Vectors at one byte a dimension, and the cosines between them.

use anyhow::ensure;
use indexmap::IndexMap;

use super::DocId;

/// The stored form: signed bytes, with the largest at ±127. Only the direction matters.
pub fn quantise(vector: &[f32]) -> anyhow::Result<Vec<u8>> {
    ensure!(!vector.is_empty() && vector.iter().all(|x| x.is_finite()), "the model gave no usable vector");
    let largest = vector.iter().fold(f32::MIN_POSITIVE, |largest, x| largest.max(x.abs()));
    Ok(vector.iter().map(|x| ((x / largest * 127.0).round() as i8).cast_unsigned()).collect())
}

fn inverse_length(vector: &[u8]) -> f32 {
    let squared: u64 = vector.iter().map(|x| u64::from(x.cast_signed().unsigned_abs()).pow(2)).sum();
    (squared.max(1) as f32).sqrt().recip()
}

/// A vector widened once, so that comparing it with many is cheap.
pub struct QueryVector {
    values: Box<[i16]>,
    inverse_length: f32,
}

impl QueryVector {
    pub fn new(vector: &[u8]) -> Self {
        Self {
            values: vector.iter().map(|x| x.cast_signed().into()).collect(),
            inverse_length: inverse_length(vector),
        }
    }

    pub fn cosine(&self, other: &[u8]) -> f32 {
        self.scaled_dot(other) * inverse_length(other)
    }

    fn scaled_dot(&self, other: &[u8]) -> f32 {
        let products = self.values.iter().zip(other).map(|(&a, b)| i32::from(a) * i32::from(b.cast_signed()));
        products.fold(0, i32::wrapping_add) as f32 * self.inverse_length
    }
}

/// The vector of a whole card, followed by one for each skill.
pub struct CardVectors {
    values: Box<[u8]>,
    inverse_lengths: Box<[f32]>,
}

impl CardVectors {
    /// `vectors` have one length, and there is at least one.
    pub fn new(vectors: &[&[u8]]) -> Self {
        Self {
            values: vectors.concat().into(),
            inverse_lengths: vectors.iter().map(|vector| inverse_length(vector)).collect(),
        }
    }

    pub fn whole(&self) -> QueryVector {
        QueryVector::new(&self.values[..self.values.len() / self.inverse_lengths.len()])
    }

    pub fn whole_cosine(&self, query: &QueryVector) -> f32 {
        query.scaled_dot(&self.values) * self.inverse_lengths[0]
    }

    pub fn skill_cosines(&self, query: &QueryVector) -> impl Iterator<Item = f32> {
        let vectors = self.values.chunks_exact(query.values.len()).zip(&self.inverse_lengths).skip(1);
        vectors.map(|(vector, inverse_length)| query.scaled_dot(vector) * inverse_length)
    }

    /// The mean of the whole card's cosine and the best skill's.
    pub fn cosine(&self, query: &QueryVector) -> f32 {
        let whole = self.whole_cosine(query);
        whole.midpoint(self.skill_cosines(query).reduce(f32::max).unwrap_or(whole))
    }
}

/// In order of arrival, which is about the order in memory, so that a scan reads ahead well.
pub type Table = IndexMap<DocId, CardVectors, foldhash::fast::RandomState>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantised_cosines_stay_close_to_the_exact_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        let a: Vec<f32> = (0..384).map(|_| random.f32() - 0.5).collect();
        let b: Vec<f32> = a.iter().map(|x| 40.0 * (x + random.f32() - 0.5)).collect();
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let exact = dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt();

        let (a, b) = (quantise(&a).unwrap(), quantise(&b).unwrap());
        let query = QueryVector::new(&a);
        assert!((query.cosine(&b) - exact).abs() < 0.002);
        assert!((CardVectors::new(&[&b, &b, &a]).cosine(&query) - exact.midpoint(1.0)).abs() < 0.002);
    }

    #[test]
    fn degenerate_vectors_give_no_nan() {
        assert!(quantise(&[]).is_err() && quantise(&[f32::NAN]).is_err());
        assert_eq!(QueryVector::new(&quantise(&[0.0, 0.0]).unwrap()).cosine(&[1, 2]), 0.0);
    }
}
