//! Making one value of many, and other work along an axis.

use recurra_kernels::{Binary, Fold, Reduction, Rows, RowsMut, Zip};

use crate::Result;
use crate::graph::element::{Type, Word};
use crate::graph::nest::Nest;
use crate::graph::plan::{Planner, Work};
use crate::graph::tensor::{Tensor, dense_strides};

impl Planner {
    /// Of floats. The `axes` stay, with size 1.
    pub(crate) fn reduce(&mut self, reduction: Reduction, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        let order = x.expect_type(Type::Float)?.order();
        let x = self.in_runs(&x.permute(&order))?;
        let (shape, nest) = loops(&x, &order, axes);
        let (fold, zip) = (Fold::new(self.target, reduction), Zip::new(self.target, reduction.binary()));
        let result = self.emit(Work::floats(&shape), &[&x], move |result, context| {
            result.fill(reduction.identity());
            let Some(nest) = &nest else { return Ok(()) };
            let (x, [to_stride, from_stride]) = (context.reads.get(0), nest.rows.strides);
            nest.for_each(|[i, j]| {
                let (to, from) = (RowsMut::new(&mut result[i..], to_stride), Rows::new(&x[j..], from_stride));
                match nest.columns.strides {
                    [0, _] => fold.accumulate(nest.block(), to, from),
                    _ => zip.accumulate(nest.block(), to, from),
                }
            });
            Ok(())
        })?;
        Ok(result.unpermute(&order))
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
        function: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let (shape, nest) = loops(x, &Vec::from_iter(0..x.rank()), axes);
        self.emit(Work::new(x.ty, &shape), &[x], move |result, context| {
            result.fill(identity);
            let x = context.reads.get(0);
            nest.iter().for_each(|nest| nest.for_each_value(|[i, j]| result[i] = function(result[i], x[j])));
            Ok(())
        })
    }

    /// Has `function` make `len` values of type `ty` from each lane along `axis`. It gets a scratch index for each of
    /// the lane's values.
    pub(crate) fn each_lane<T: Word, R: Word>(
        &mut self,
        (x, axis): (&Tensor, usize),
        (ty, len): (Type, usize),
        function: impl Fn(&mut [R], &[T], &mut [u32]) + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let (last, width) = (x.rank() - 1, x.shape[axis]);
        let x = self.contiguous(&x.move_axis(axis, last))?;
        let shape = [&x.shape[..last], &[len]].concat();
        let result = self.emit(Work::new(ty, &shape).with_scratch(width), &[&x], move |result, context| {
            let (x, scratch) = (context.reads.get(0), bytemuck::cast_slice_mut(&mut context.scratch[..width]));
            for (lane, to) in result.chunks_exact_mut(len).enumerate() {
                function(to, &x[lane * width..][..width], scratch);
            }
            Ok(())
        })?;
        Ok(result.move_axis(last, axis))
    }
}

/// The shape of a reduction of `x`, whose axes were put in `order`, and the loops over the result and `x`.
fn loops(x: &Tensor, order: &[usize], axes: &[usize]) -> (Vec<usize>, Option<Nest<2>>) {
    let kept = |values: &[usize], reduced| -> Vec<_> {
        order.iter().zip(values).map(|(axis, &value)| if axes.contains(axis) { reduced } else { value }).collect()
    };
    let shape = kept(&x.shape, 1);
    let nest = (x.len() > 0).then(|| Nest::new(&x.shape, [&kept(&dense_strides(&shape), 0), &x.strides]));
    (shape, nest)
}
