//! Seeded random numbers that are identical on every machine and in every release.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// A ChaCha8 random number generator.
pub struct Random(ChaCha8Rng);

impl Random {
    /// Returns the independent stream that `seed` and `stream_key` identify.
    ///
    /// `stream_key` must identify a task and not a thread, so that results do not depend on
    /// scheduling.
    pub fn from_stream(seed: u64, stream_key: [usize; 3]) -> Self {
        let key = [seed, stream_key[0] as u64, stream_key[1] as u64, stream_key[2] as u64];
        Self(ChaCha8Rng::from_seed(bytemuck::cast(key)))
    }

    /// Returns a uniform integer in `0..bound`, with a bias below `bound / 2^64`.
    pub fn next_below(&mut self, bound: usize) -> usize {
        ((u128::from(self.0.next_u64()) * bound as u128) >> 64) as usize
    }

    /// Returns a uniform number in `[0, 1)`.
    pub fn next_f64(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Applies a Fisher-Yates shuffle to `items`. The `rand` crate's shuffle is not used, because
    /// its output may change between versions.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for index in (1..items.len()).rev() {
            items.swap(index, self.next_below(index + 1));
        }
    }
}
