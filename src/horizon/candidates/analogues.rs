//! The method of analogues: forecasts from the continuations of the nearest past windows.
//!
//! Distances use square roots of the values, a compromise between additive and multiplicative
//! effects. Each SIMD lane searches for one origin.

use fearless_simd::{prelude::*, u32x16};

use crate::horizon::series::Series;
use crate::numeric::block::{BLOCK_LEN, Block, compute_lane_medians, load, store, with_simd, zero};

/// The lags at which windows are compared. Search `i` uses the first `LAG_COUNTS[i]` of them.
const LAGS: [usize; 32] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 18, 20, 22, 24, 27, 30, 33, 36, 41, 46, 51, 56,
    62, 68, 75, 82, 89, 96,
];
const LAG_COUNTS: [usize; SEARCH_COUNT] = [4, 12, 22, 32];
const MAX_LAG: usize = LAGS[LAGS.len() - 1];
pub const SEARCH_COUNT: usize = 4;
/// The index of the first search that discounts 90% of the level difference between windows.
const FIRST_SHIFTED_SEARCH: usize = 2;
const NEIGHBOUR_COUNT: usize = 9;
/// A window's age is packed into these low bits of its distance, so one minimum yields both.
const AGE_MASK: u32 = (1 << 13) - 1;
const NO_WINDOW: u32 = u32::MAX;
/// The number of windows whose sums are accumulated together in registers.
const UNROLL_FACTOR: usize = 4;

/// The bit patterns of positive distances, which preserve their order, with the ages packed in.
type Keys<S> = u32x16<S>;

#[derive(Clone, Copy)]
struct Neighbour {
    /// The time index just after the neighbour's window.
    window_end: usize,
    shift: f32,
}

/// A tile of sixteen consecutive time indices, which each search scans in turn.
struct Tile<S: Simd> {
    start: usize,
    /// The segment length. Only the nearest window of each segment is kept, which is much faster
    /// than sorting.
    segment_len: usize,
    /// The age of the window after each time, or `NO_WINDOW` if it does not precede the origin.
    ages: [Keys<S>; BLOCK_LEN],
    /// The dot products of these windows with the origins' windows, over the lags scanned so far.
    products: [Block<S>; BLOCK_LEN],
}

/// The state of one search, which scans backwards from the present with one origin per lane.
struct Search<'a, S: Simd> {
    /// The sum and the sum of squares of the window before each time, and of each origin's window.
    moments: &'a [Vec<f32>; 2],
    origin_moments: [Block<S>; 2],
    /// The distances at the two times after the tile.
    later_distances: [Block<S>; 2],
    nearest: [Keys<S>; NEIGHBOUR_COUNT],
}

impl<S: Simd> Search<'_, S> {
    /// Scans one tile. `query` holds the origins' windows times -2, and `roots` the tile's windows.
    #[inline(always)]
    fn scan_tile<const SEARCH: usize>(
        &mut self,
        query: &[Block<S>; LAGS.len()],
        roots: &[f32; MAX_LAG + BLOCK_LEN],
        tile: &mut Tile<S>,
    ) {
        let simd = query[0].simd;
        let [sums, squares] = [0, 1].map(|index| &self.moments[index][tile.start..][..BLOCK_LEN]);
        let first_tap = SEARCH
            .checked_sub(1)
            .map_or(0, |previous| LAG_COUNTS[previous]);
        for start in (0..BLOCK_LEN).step_by(UNROLL_FACTOR) {
            let mut products = [zero(simd); UNROLL_FACTOR];
            if SEARCH > 0 {
                products.copy_from_slice(&tile.products[start..][..UNROLL_FACTOR]);
            }
            for tap in first_tap..LAG_COUNTS[SEARCH] {
                let roots = &roots[MAX_LAG + start - LAGS[tap]..][..UNROLL_FACTOR];
                for index in 0..UNROLL_FACTOR {
                    products[index] += query[tap] * roots[index];
                }
            }
            tile.products[start..][..UNROLL_FACTOR].copy_from_slice(&products);
        }

        let empty_key = Keys::splat(simd, NO_WINDOW);
        let ([mut middle, mut after], mut best) = (self.later_distances, empty_key);
        let [origin_sum, origin_squares] = self.origin_moments;
        for index in (0..BLOCK_LEN).rev() {
            let mut distance = tile.products[index] + (origin_squares + squares[index]);
            if SEARCH >= FIRST_SHIFTED_SEARCH {
                let sum_difference = origin_sum - sums[index];
                distance -= sum_difference * sum_difference * (0.9 / LAG_COUNTS[SEARCH] as f32);
            }
            // Only local minima count, since windows just before an origin match only by overlap.
            let is_minimum = middle.simd_le(distance.min(after));
            let key = middle.max(1e-20).to_bits() & !AGE_MASK | tile.ages[index];
            best = is_minimum.select(best.min(key), best);
            (middle, after) = (distance, middle);
            if index & (tile.segment_len - 1) == 0 {
                for nearest_key in &mut self.nearest {
                    (*nearest_key, best) = (nearest_key.min(best), nearest_key.max(best));
                }
                best = empty_key;
            }
        }
        self.later_distances = [middle, after];
    }
}

pub struct Analogues {
    /// The square roots of the values minus `last_root`, left-padded with `MAX_LAG`
    /// copies of the first.
    roots: Vec<f32>,
    last_root: f32,
    /// The neighbours of each origin and search, nearest first. They repeat if too few are found.
    neighbours: Vec<[[Neighbour; NEIGHBOUR_COUNT]; SEARCH_COUNT]>,
    /// The distance from the present window to each search's third neighbour, in normalized units.
    pub distances: [f32; SEARCH_COUNT],
}

impl Analogues {
    pub fn new<S: Simd>(simd: S, series: &Series, origins: &[usize]) -> Self {
        let last_root = series.values()[series.len - 1].sqrt();
        let mut roots = vec![series.padded[0].sqrt() - last_root; MAX_LAG];
        roots.extend(series.padded.iter().map(|value| value.sqrt() - last_root));
        let mut analogues = Self {
            roots,
            last_root,
            neighbours: Vec::with_capacity(origins.len()),
            distances: [0.0; SEARCH_COUNT],
        };
        let moments = with_simd!(simd => analogues.compute_moments(simd, series.len));
        for origins in origins.chunks(BLOCK_LEN) {
            let nearest = with_simd!(simd => analogues.find_nearest_windows(simd, &moments, series.len, origins));
            for (lane, &origin) in origins.iter().enumerate() {
                let keys = nearest
                    .each_ref()
                    .map(|keys| keys.each_ref().map(|key| key[lane]));
                analogues.store_neighbours(&keys, series.len, origin);
            }
        }
        analogues
    }

    /// Computes, for each search, the sum and the sum of squares of the window before each time.
    #[inline(always)]
    fn compute_moments<S: Simd>(&self, simd: S, len: usize) -> [[Vec<f32>; 2]; SEARCH_COUNT] {
        let mut moments = [(); SEARCH_COUNT].map(|()| [(); 2].map(|()| vec![0.0; len + BLOCK_LEN]));
        for time in (0..=len).step_by(BLOCK_LEN) {
            let (mut sum, mut squares, mut previous_count) = (zero(simd), zero(simd), 0);
            for ([sums, square_sums], lag_count) in moments.iter_mut().zip(LAG_COUNTS) {
                for lag in &LAGS[previous_count..lag_count] {
                    let root = load(simd, &self.roots, MAX_LAG + time - lag);
                    (sum, squares) = (sum + root, squares + root * root);
                }
                store(sum, sums, time);
                store(squares, square_sums, time);
                previous_count = lag_count;
            }
        }
        moments
    }

    /// Finds the lowest local minima of the distance, for each search and origin.
    #[inline(always)]
    fn find_nearest_windows<S: Simd>(
        &self,
        simd: S,
        moments: &[[Vec<f32>; 2]; SEARCH_COUNT],
        len: usize,
        origins: &[usize],
    ) -> [[Keys<S>; NEIGHBOUR_COUNT]; SEARCH_COUNT] {
        let origins: [usize; BLOCK_LEN] = std::array::from_fn(|lane| origins[lane % origins.len()]);
        let gather_at_origins = |values: &[f32]| Block::from_fn(simd, |lane| values[origins[lane]]);
        let query = LAGS.map(|lag| gather_at_origins(&self.roots[MAX_LAG - lag..]) * -2.0);
        let origin_ages = Keys::from_fn(simd, |lane| (len - origins[lane]) as u32);
        let empty_key = Keys::splat(simd, NO_WINDOW);
        let mut searches = moments.each_ref().map(|moments| Search {
            moments,
            origin_moments: moments.each_ref().map(|moment| gather_at_origins(moment)),
            later_distances: [zero(simd); 2],
            nearest: [empty_key; NEIGHBOUR_COUNT],
        });

        let newest = origins.into_iter().max().unwrap_or(len);
        let oldest = len.saturating_sub(AGE_MASK as usize);
        let mut tile = Tile {
            start: 0,
            segment_len: (len / 200).next_power_of_two().min(BLOCK_LEN),
            ages: [empty_key; BLOCK_LEN],
            products: [zero(simd); BLOCK_LEN],
        };
        for block in (oldest.div_ceil(BLOCK_LEN)..=newest / BLOCK_LEN).rev() {
            tile.start = block * BLOCK_LEN;
            for (time, entry) in (tile.start..).zip(&mut tile.ages) {
                let age = Keys::splat(simd, len.saturating_sub(time + 1) as u32);
                *entry = age.simd_gt(origin_ages).select(age, empty_key);
            }
            let roots = self.roots[tile.start..].first_chunk().expect("padded");
            searches[0].scan_tile::<0>(&query, roots, &mut tile);
            searches[1].scan_tile::<1>(&query, roots, &mut tile);
            searches[2].scan_tile::<2>(&query, roots, &mut tile);
            searches[3].scan_tile::<3>(&query, roots, &mut tile);
        }
        searches.map(|search| search.nearest)
    }

    fn store_neighbours(
        &mut self,
        keys: &[[u32; NEIGHBOUR_COUNT]; SEARCH_COUNT],
        len: usize,
        origin: usize,
    ) {
        let compute_level = |window_end: usize, span: usize| {
            self.roots[MAX_LAG + window_end - span..MAX_LAG + window_end]
                .iter()
                .sum::<f32>()
                / span as f32
        };
        let neighbours = std::array::from_fn(|search| {
            let found_count = keys[search].partition_point(|&key| key < NO_WINDOW);
            if self.neighbours.is_empty() {
                let third = keys[search][found_count.clamp(1, 3) - 1].min(100f32.to_bits());
                let square = f32::from_bits(third) / LAG_COUNTS[search] as f32;
                self.distances[search] = square.sqrt() * (2.0 * self.last_root + square.sqrt());
            }
            let (mut cycle, span) = (keys[search][..found_count].iter().cycle(), 3 * search);
            [(); NEIGHBOUR_COUNT].map(|()| {
                let age = |key: &u32| (key & AGE_MASK) as usize;
                let window_end = cycle.next().map_or(origin - 1, |key| len - age(key));
                let shift = match search {
                    FIRST_SHIFTED_SEARCH.. => {
                        compute_level(origin, span - 3) - compute_level(window_end, span - 3)
                    }
                    _ => 0.0,
                };
                Neighbour { window_end, shift }
            })
        });
        self.neighbours.push(neighbours);
    }

    /// Forecasts sixteen steps from the origin at `index`. Returns the mean of the three nearest
    /// analogues, and the median, second lowest and second highest of all.
    #[inline(always)]
    pub fn forecast<S: Simd>(
        &self,
        simd: S,
        search: usize,
        (index, origin): (usize, usize),
        first_step: usize,
    ) -> [Block<S>; 4] {
        let mut rows = [zero(simd); NEIGHBOUR_COUNT];
        for (row, neighbour) in rows.iter_mut().zip(&self.neighbours[index][search]) {
            // A continuation that reaches the origin repeats periodically.
            let history = &self.roots[MAX_LAG + neighbour.window_end..MAX_LAG + origin];
            let continuation = if first_step + BLOCK_LEN <= history.len() {
                load(simd, history, first_step)
            } else {
                let (mut continuation, mut position) =
                    ([0.0; BLOCK_LEN], first_step % history.len());
                for entry in &mut continuation {
                    *entry = history[position];
                    position = if position + 1 == history.len() {
                        0
                    } else {
                        position + 1
                    };
                }
                load(simd, &continuation, 0)
            };
            let root = (continuation + (neighbour.shift + self.last_root)).max(0.0);
            *row = root * root;
        }
        let mean = (rows[0] + rows[1] + rows[2]) * (1.0 / 3.0);
        [
            mean,
            compute_lane_medians(&mut rows),
            rows[1],
            rows[NEIGHBOUR_COUNT - 2],
        ]
    }
}
