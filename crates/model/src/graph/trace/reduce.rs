//! Making one value of many, and other work along an axis.

use recurra_kernels::{Binary, Function, Reduction};

use super::Planner;
use crate::Result;
use crate::graph::element::{Type, Word};
use crate::graph::kernel::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::{Kind, Meaning, Op};
use crate::graph::tensor::{Tensor, permuted, sort_axes};

impl Planner {
    /// Of floats. The `axes` stay, with size 1.
    pub(crate) fn reduce(&mut self, reduction: Reduction, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        // A sum takes its terms in the order of the axes, so that its bits do not depend on the layout.
        let mut order = x.expect_type(Type::Float)?.order();
        let place = |axis: usize| if reduction == Reduction::Sum { axis + 1 } else { 1 };
        sort_axes(&mut order, &|axis| if axes.contains(&axis) { place(axis) } else { 0 });
        self.along(x, &order, axes.len(), Tensor::scalar(reduction.identity()), |planner, lanes| {
            let is_vector = |axis: usize| lanes.shape[axis] > 1 && lanes.strides[axis] == 1;
            let has_runs = lanes.shape.iter().rposition(|&size| size > 1).is_none() || (0..lanes.rank()).any(is_vector);
            let (lanes, outer) = (if has_runs { lanes.clone() } else { planner.contiguous(lanes)? }, lanes.rank() - 1);
            let result = planner.variable(Type::Float, &lanes.shape[..outer])?;
            planner.emit(Op::new(Kind::Function(Function::Fold(reduction)), outer, vec![lanes], vec![result]))
        })
    }

    pub(crate) fn mean(&mut self, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        let (sum, count) =
            (self.reduce(Reduction::Sum, x, axes)?, axes.iter().map(|&axis| x.shape[axis]).product::<usize>());
        self.zip_scalar(Binary::Div, &sum, count as f32)
    }

    /// [`Planner::reduce`] with any function, a value at a time.
    pub(crate) fn reduce_each<T: Word>(
        &mut self,
        x: &Tensor,
        axes: &[usize],
        identity: T,
        function: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let mut order = Vec::from_iter(0..x.rank());
        sort_axes(&mut order, &|axis| axes.contains(&axis).into());
        self.along(x, &order, axes.len(), Tensor::scalar(identity).retyped(x.ty), |planner, lanes| {
            let fold =
                move |to: &mut [T], lane: &[T], _: &mut [u32]| to[0] = lane.iter().copied().fold(identity, function);
            planner.each_lane((lanes, lanes.rank() - 1), (x.ty, 1), Meaning::Unknown, fold)
        })
    }

    /// Puts the axes of `x` in `order`, makes the last `count` of them one, and has `reduce` give a value for each
    /// lane.
    fn along(
        &mut self,
        x: &Tensor,
        order: &[usize],
        count: usize,
        identity: Tensor,
        reduce: impl FnOnce(&mut Self, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (kept, reduced) = order.split_at(order.len() - count);
        let (shape, len) = (permuted(&x.shape, kept), permuted(&x.shape, reduced).iter().product());
        let result = match x.len() {
            0 => identity.broadcast(&shape)?,
            _ => {
                let lanes = self.reshape(&x.permute(order), &[&shape[..], &[len]].concat())?;
                reduce(self, &lanes)?
            }
        };
        Ok(self.reshape(&result, &[&shape[..], &vec![1; count]].concat())?.unpermute(order))
    }

    /// Has `function` make `len` values of type `ty` from each lane along `axis`. It gets a scratch index for each of
    /// the lane's values.
    pub(crate) fn each_lane<T: Word, R: Word>(
        &mut self,
        (x, axis): (&Tensor, usize),
        (ty, len): (Type, usize),
        meaning: Meaning,
        function: impl Fn(&mut [R], &[T], &mut [u32]) + Copy + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let (last, width) = (x.rank() - 1, x.shape[axis]);
        let x = self.in_rows(&x.move_axis(axis, last))?;
        let result = self.variable(ty, &[&x.shape[..last], &[len]].concat())?;
        let op = Op::other(last, vec![x], vec![result], move |op, _| {
            let nest = Nest::new(op.outer_shape(), [&op.reads[0].strides, &op.writes[0].strides]);
            Kernel::new(move |result: &mut [R], context| {
                let (x, scratch) = (context.reads.get(0), bytemuck::cast_slice_mut(&mut context.scratch[..width]));
                nest.for_each_value(context.tokens, |[i, j]| {
                    function(&mut result[j..][..len], &x[i..][..width], scratch)
                });
                Ok(())
            })
            .with_scratch(width)
        });
        Ok(self.emit(op.meaning(meaning))?.move_axis(last, axis))
    }
}
