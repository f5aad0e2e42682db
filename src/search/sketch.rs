//! A 64-byte stand-in for a vector. The bits in which two sketches differ estimate the vectors' angle.

use std::f32::consts::PI;
use std::sync::LazyLock;

const BITS: usize = 512;
/// Two and a half standard deviations of the number of differing bits.
const SLACK: usize = 28;

/// Fixed, so that every node skips the same cards.
static FLIPS: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(0);
    (0..16 * BITS).map(|_| if random.bool() { 1.0 } else { -1.0 }).collect()
});

static HIGHEST_COSINE: LazyLock<[f32; BITS + 1]> = LazyLock::new(|| {
    std::array::from_fn(|bits| (PI * bits.saturating_sub(SLACK) as f32 / BITS as f32).cos())
});

/// The signs of a vector after a random rotation, which keeps a few large dimensions from hiding in one bit each.
#[derive(Clone, Copy)]
pub struct Sketch([u64; BITS / 64]);

impl Sketch {
    pub fn new(vector: &[u8]) -> Self {
        let mut values = [0.0; BITS];
        let (second, first) = FLIPS.split_at(BITS);
        for (at, (value, flip)) in vector.iter().zip(first.iter().cycle()).enumerate() {
            values[at % BITS] += f32::from(value.cast_signed()) * flip;
        }
        hadamard(&mut values);
        values.iter_mut().zip(second).for_each(|(value, flip)| *value *= flip);
        hadamard(&mut values);
        Self(std::array::from_fn(|word| {
            values[word * 64..][..64].iter().fold(0, |bits, &value| bits << 1 | u64::from(value > 0.0))
        }))
    }

    /// A cosine that the two vectors exceed less than once in a hundred times.
    pub fn highest_cosine(&self, other: &Self) -> f32 {
        HIGHEST_COSINE[differing_bits(self, other) as usize]
    }
}

#[multiversion::multiversion(targets("x86_64+popcnt"))]
fn differing_bits(a: &Sketch, b: &Sketch) -> u32 {
    a.0.iter().zip(&b.0).map(|(a, b)| (a ^ b).count_ones()).sum()
}

/// The Walsh-Hadamard transform: a rotation, up to scale, in n log n steps.
fn hadamard(values: &mut [f32; BITS]) {
    for half in (0..BITS.ilog2()).map(|power| 1 << power) {
        for block in values.chunks_exact_mut(2 * half) {
            let (left, right) = block.split_at_mut(half);
            left.iter_mut().zip(right).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::vectors::{QueryVector, quantise};

    #[test]
    fn bounds_the_cosine_closely_whatever_the_vectors_look_like() {
        let mut random = fastrand::Rng::with_seed(1);
        for (dimensions, spike) in [(4, 0.0), (384, 0.0), (384, 6.0), (1536, 0.0), (1536, 12.0)] {
            let (mut exceeded, mut gaps) = (0, 0.0);
            for round in 0..200 {
                let mut vector = || {
                    let mut values: Vec<f32> = (0..dimensions).map(|_| random.f32() - 0.5).collect();
                    values[round % dimensions] += spike;
                    quantise(&values).unwrap()
                };
                let (a, b) = (vector(), vector());
                let gap = Sketch::new(&a).highest_cosine(&Sketch::new(&b)) - QueryVector::new(&a).cosine(&b);
                exceeded += u32::from(gap < 0.0);
                gaps += gap;
            }
            assert!(exceeded <= 4 && gaps / 200.0 < 0.2, "{dimensions}, {spike}: {exceeded}, {gaps}");
        }
    }
}
