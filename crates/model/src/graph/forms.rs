//! Faster forms of a graph's filters. Each is derived from the packed `f32` weights when a plan first needs it, so no
//! file stores one.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use recurra_kernels::{Arithmetic, IntegerDense, Target, Winograd};

use super::filter::{Filter, Plain};
use crate::array::zeros;
use crate::{Error, Result};

/// With fewer channels in a group, packing its codes into words would cost what the integer tiles save.
const LEAST_CODES: usize = 8;

/// A layer for each group.
pub(crate) type IntegerLayers = Arc<[Arc<IntegerDense>]>;
/// How each spatial axis of a convolution is tiled, if it is.
pub(crate) type Tiling = Vec<Option<Winograd>>;

/// All are by the number of the layer.
#[derive(Default)]
pub(crate) struct Forms {
    /// For each spatial axis, whether no stream cuts along it. A layer that is not listed is never tiled.
    pub(crate) free_axes: HashMap<u32, Vec<bool>>,
    /// Whether a caller could do that cutting, by feeding a state back. An axis is then free only if its convolution
    /// pads both its ends, as a cut would show.
    pub(crate) may_be_fed: bool,
    integers: Memo<u32, Option<IntegerLayers>>,
    tiled: Memo<(u32, Tiling), Arc<Tiled>>,
}

/// A convolution in Winograd's domain, where each point of a tile is a group of channels.
pub(crate) struct Tiled {
    pub(crate) filter: Filter,
    /// It comes after the transform back.
    pub(crate) bias: Vec<f32>,
}

impl Forms {
    /// `filter` on the integer tiles, if its weights are 8-bit codes times a scale for each output.
    pub(crate) fn integers(&self, layer: u32, filter: &Filter, target: Target) -> Result<Option<IntegerLayers>> {
        if filter.channels < LEAST_CODES || filter.packed_arithmetic() != Arithmetic::F32 {
            return Ok(None);
        }
        self.integers.get(layer, || {
            let (Plain { weights, bias }, &Filter { outputs, channels, .. }) = (filter.unpack()?.form, filter);
            let sizes = [outputs, filter.depth() / channels, channels];
            let groups = weights.chunks_exact(outputs * filter.depth()).zip(bias.chunks_exact(outputs));
            let layers = groups.map(|own| Ok(IntegerDense::new(target, sizes, own, filter.activation)?.map(Arc::new)));
            layers.collect::<std::result::Result<_, _>>().map_err(Error::out_of_memory)
        })
    }

    /// `filter` has one group, and is in `f32`.
    pub(crate) fn tiled(&self, layer: u32, filter: &Filter, tiling: &Tiling, target: Target) -> Result<Arc<Tiled>> {
        self.tiled.get((layer, tiling.clone()), || {
            let plain = filter.unpack()?;
            Ok(Arc::new(Tiled {
                filter: transformed(&plain, tiling)?.pack(target, Arithmetic::F32)?,
                bias: plain.form.bias,
            }))
        })
    }
}

/// `G w` along each tiled axis. A long filter is cut into pieces of a tile's length, which become its taps: piece `k`
/// of one tile meets the inputs of the tile `k` further on.
fn transformed(filter: &Filter<Plain>, tiling: &Tiling) -> Result<Filter<Plain>> {
    // For each point and each new tap, the old taps that it sums with their factors.
    let (mut mixes, mut taps) = (vec![vec![vec![(0, 1.0)]]], Vec::new());
    for (&len, winograd) in filter.taps.iter().zip(tiling) {
        let (points, piece) = winograd.map_or((1, 1), |own| (own.points(), own.taps()));
        let extend = |mix: &[(usize, f64)], point: usize, first: usize| {
            let own = (first..len.min(first + piece))
                .map(|tap| (tap, winograd.map_or(1.0, |own| own.weight(point, tap - first))));
            Vec::from_iter(
                own.flat_map(|(tap, factor)| mix.iter().map(move |(outer, other)| (outer * len + tap, other * factor))),
            )
        };
        let at_point = |mixes: &Vec<Vec<_>>, point| {
            Vec::from_iter(
                mixes.iter().flat_map(|mix| (0..len).step_by(piece).map(move |first| extend(mix, point, first))),
            )
        };
        mixes = mixes.iter().flat_map(|mixes| (0..points).map(move |point| at_point(mixes, point))).collect();
        taps.push(len.div_ceil(piece));
    }

    let (&Filter { channels, outputs, .. }, groups) = (filter, mixes.len());
    let (mut weights, mut sums) = (zeros::<f32>(&[groups, outputs, mixes[0].len(), channels])?, vec![0.0; channels]);
    let kernels =
        mixes.iter().flat_map(|mixes| filter.form.weights.chunks_exact(filter.depth()).map(move |own| (mixes, own)));
    let rows = kernels.flat_map(|(mixes, kernel)| mixes.iter().map(move |mix| (mix, kernel)));
    for (to, (mix, kernel)) in weights.chunks_exact_mut(channels).zip(rows) {
        sums.fill(0.0);
        for &(tap, factor) in mix.iter().filter(|(_, factor)| *factor != 0.0) {
            sums.iter_mut()
                .zip(&kernel[tap * channels..])
                .for_each(|(sum, &weight)| *sum += factor * f64::from(weight));
        }
        to.iter_mut().zip(&sums).for_each(|(to, &sum)| *to = sum as f32);
    }
    let form = Plain { weights, bias: zeros(&[groups, outputs])? };
    Ok(Filter { taps, groups, channels, outputs, activation: recurra::Activation::Identity, form })
}

/// Values that are made once. Like a plan's cache it takes no lock, so two threads may both make one.
struct Memo<K, V>(ArcSwap<Vec<(K, V)>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(ArcSwap::default())
    }
}

impl<K: Clone + PartialEq, V: Clone> Memo<K, V> {
    fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some((_, value)) = self.0.load().iter().find(|(own, _)| *own == key) {
            return Ok(value.clone());
        }
        let entry = (key, make()?);
        self.0
            .rcu(|entries| Vec::from_iter(entries.iter().filter(|(own, _)| *own != entry.0).chain([&entry]).cloned()));
        Ok(entry.1)
    }
}
