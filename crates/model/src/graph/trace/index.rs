//! Reading and writing at places that a tensor of indices names.

use super::Planner;
use super::copy::Placed;
use crate::Result;
use crate::graph::element::{Word, with_word};
use crate::graph::kernel::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::{Meaning, Op};
use crate::graph::tensor::{Tensor, as_strides, check_shape, dense_strides, position};

const INDEX: &str = "an index";
/// More indices than these are not searched for a pattern, which takes several copies of them.
const MOST_SEARCHED: usize = 1 << 22;

impl Planner {
    /// `x` at `indices` along `axis`, whose place their axes take.
    pub(crate) fn take(&mut self, x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
        let splice = |outer: &[usize], inner: &[usize]| [&outer[..axis], inner, &outer[axis + 1..]].concat();
        let (size, shape) = (x.shape[axis], splice(&x.shape, &indices.expect_integers()?.shape));
        check_shape(&shape)?;
        // One index, a range, or PyTorch's unfolding into windows.
        if let Some((start, strides)) = self.regular(indices, size)? {
            let strides: Vec<_> = strides.iter().map(|stride| stride * x.strides[axis]).collect();
            return Ok(x.view(start * x.strides[axis], shape, splice(&x.strides, &strides)));
        }
        if let Some(part) = self.cut(x, axis, indices, 1)? {
            return self.reshape(&part, &shape);
        }
        let nowhere = |axes: usize| vec![0; axes];
        let lanes = x.view(
            0,
            [&shape[..], &[size]].concat(),
            [&splice(&x.strides, &nowhere(indices.rank()))[..], &[x.strides[axis]]].concat(),
        );
        self.look_up(lanes, indices.view(0, shape, splice(&nowhere(x.rank()), &indices.strides)))
    }

    /// For each of the `indices`, that value of its lane. The `lanes` have the shape of the indices, and one more axis.
    pub(crate) fn look_up(&mut self, lanes: Tensor, indices: Tensor) -> Result<Tensor> {
        let (ty, rank, result) = (lanes.ty, indices.rank(), self.variable(lanes.ty, &indices.shape)?);
        let op = Op::other(rank, vec![lanes, indices], vec![result], move |op, _| {
            let (lanes, indices) = (&op.reads[0], &op.reads[1]);
            let (size, stride) = (lanes.shape[op.outer], lanes.strides[op.outer]);
            let nest = Nest::new(&indices.shape, [&lanes.strides, &indices.strides]);
            with_word!(ty, T => Kernel::new(move |mut result: &mut [T], context| {
                let (x, indices, mut outcome) = (context.reads.get::<T>(0), context.reads.get(1), Ok(()));
                let is_run = nest.columns.strides == [1, 0];
                let len = if is_run { nest.columns.turns(context.tokens) } else { 1 };
                let visit = |[i, j]: [usize; 2]| match (position(INDEX, indices[j], size), result.split_off_mut(..len)) {
                    (Ok(place), Some([to])) => *to = x[i + place * stride],
                    (Ok(place), Some(to)) => to.copy_from_slice(&x[i + place * stride..][..len]),
                    (place, _) => outcome = std::mem::replace(&mut outcome, Ok(())).and(place.map(drop)),
                };
                if is_run { nest.for_each_row(context.tokens, visit) } else { nest.for_each_value(context.tokens, visit) }
                outcome
            }))
        });
        self.emit(op.meaning(Meaning::Lookup))
    }

    /// `x` from the last place along `axis` to the first.
    pub(crate) fn flip(&mut self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let size = x.shape[axis];
        self.take(x, axis, &Tensor::of(&[size], (0..size as i64).rev().collect())?)
    }

    /// `x`, with its entries at `indices` along the first axis replaced by `updates`.
    pub(crate) fn put(&mut self, x: &Tensor, indices: &Tensor, updates: &Tensor) -> Result<Tensor> {
        let Some((start, outer)) = self.regular(indices, x.shape[0])? else {
            return with_word!(x.ty, T => self.merge(x, indices, updates, |_, update: T| update));
        };
        check_updates(x, indices, updates)?;
        let whole = dense_strides(&x.shape);
        let strides = outer.iter().map(|stride| stride * whole[0]).chain(whole[1..].iter().copied()).collect();
        let update = Placed { source: updates.clone(), start: start * whole[0], strides };
        self.assemble(x.ty, &x.shape, vec![Placed { source: x.clone(), start: 0, strides: whole }, update])
    }

    /// [`Planner::put`], with a `function` of each old value and its update. `T` is the word of their type.
    pub(crate) fn merge<T: Word>(
        &mut self,
        x: &Tensor,
        indices: &Tensor,
        updates: &Tensor,
        function: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
    ) -> Result<Tensor> {
        check_updates(x, indices, updates)?;
        let [x, indices, updates] = [self.contiguous(x)?, self.contiguous(indices)?, self.contiguous(updates)?];
        let (size, count, run) = (x.shape[0], indices.len(), dense_strides(&x.shape)[0]);
        let result = self.variable(x.ty, &x.shape)?;
        self.emit(Op::other(0, vec![x, indices, updates], vec![result], move |_, _| {
            Kernel::for_each_token(move |result, context| {
                let result: &mut [T] = bytemuck::cast_slice_mut(result);
                result.copy_from_slice(&context.reads.get(0)[..size * run]);
                for (&index, updates) in context.reads.get(1)[..count].iter().zip(context.reads.get(2).chunks(run)) {
                    let entry = result[position(INDEX, index, size)? * run..].iter_mut();
                    entry.zip(updates).for_each(|(value, &update)| *value = function(*value, update));
                }
                Ok(())
            })
        }))
    }

    /// The start and the strides of constant indices into `size` places, if they are evenly spaced.
    fn regular(&mut self, indices: &Tensor, size: usize) -> Result<Option<(usize, Vec<usize>)>> {
        if !indices.is_constant() || indices.len() > MOST_SEARCHED {
            return Ok(None);
        }
        let places = self.ints(indices)?.into_iter().map(|index| position(INDEX, index, size));
        Ok(as_strides(&places.collect::<Result<Vec<_>>>()?, &indices.shape))
    }
}

fn check_updates(x: &Tensor, indices: &Tensor, updates: &Tensor) -> Result<()> {
    let shape = [&indices.expect_integers()?.shape, &x.shape[1..]].concat();
    updates.expect_type(x.ty)?.expect_shape("the updates", &shape).map(drop)
}
