//! Functions of the values at one place. A result lies in memory as its largest operand does.

use recurra_kernels::{Binary, Map, Rows, RowsMut, Unary, Zip};

use crate::Result;
use crate::graph::element::{Type, Word};
use crate::graph::nest::Nest;
use crate::graph::plan::{Planner, Work};
use crate::graph::tensor::{Tensor, common_shape};

impl Planner {
    pub(crate) fn map(&mut self, unary: Unary, x: &Tensor) -> Result<Tensor> {
        let order = x.expect_type(Type::Float)?.order();
        let x = self.in_runs(&x.permute(&order))?;
        let (nest, map) = (Nest::new(&x.shape, [&x.strides]), Map::new(self.target, unary));
        let result = self.emit(Work::floats(&x.shape), &[&x], move |result, context| {
            let (x, [stride]) = (context.reads.get(0), nest.rows.strides);
            nest.fill(result, |to, [i]| {
                map.run(nest.block(), RowsMut::new(to, nest.columns.size), Rows::new(&x[i..], stride));
            });
            Ok(())
        })?;
        Ok(result.unpermute(&order))
    }

    /// Of floats, with broadcasting.
    pub(crate) fn zip(&mut self, binary: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (order, [a, b]) = aligned([a.expect_type(Type::Float)?, b.expect_type(Type::Float)?])?;
        // An operand may have one value for a whole run, as long as the other does not.
        let b = self.in_runs(&b.compact())?.broadcast(&a.shape)?;
        let b = if inner_stride(&b) > 1 { self.contiguous(&b)? } else { b };
        let a = if inner_stride(&a) == 0 && inner_stride(&b) == 1 { a } else { self.in_runs(&a)? };

        let (nest, zip) = (Nest::new(&a.shape, [&a.strides, &b.strides]), Zip::new(self.target, binary));
        let result = self.emit(Work::floats(&a.shape), &[&a, &b], move |result, context| {
            let operands = [0, 1].map(|index| context.reads.get(index));
            nest.fill(result, |to, starts| {
                let [a, b] = [0, 1].map(|i| {
                    Rows::new(&operands[i][starts[i]..], nest.rows.strides[i]).repeating(nest.columns.strides[i] == 0)
                });
                zip.run(nest.block(), RowsMut::new(to, nest.columns.size), a, b);
            });
            Ok(())
        })?;
        Ok(result.unpermute(&order))
    }

    pub(crate) fn zip_scalar(&mut self, binary: Binary, a: &Tensor, b: f32) -> Result<Tensor> {
        self.zip(binary, a, &Tensor::scalar(b))
    }

    /// The same tensor, with neighbours along its innermost axis next to each other, as vector kernels need.
    pub(super) fn in_runs(&mut self, x: &Tensor) -> Result<Tensor> {
        if inner_stride(x) == 1 { Ok(x.clone()) } else { self.contiguous(x) }
    }

    /// Any function, a value at a time and with broadcasting: for integers, and for the rare functions of floats.
    /// `A`, `B` and `C` are the words of the operands' types, and `R` that of `ty`.
    pub(crate) fn try_each<A: Word, B: Word, C: Word, R: Word>(
        &mut self,
        ty: Type,
        operands: [&Tensor; 3],
        function: impl Fn(A, B, C) -> Result<R> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let (order, [a, b, c]) = aligned(operands)?;
        let nest = Nest::new(&a.shape, [&a.strides, &b.strides, &c.strides]);
        let result = self.emit(Work::new(ty, &a.shape), &[&a, &b, &c], move |result, context| {
            let (a, b, c) = (context.reads.get(0), context.reads.get(1), context.reads.get(2));
            let (mut place, mut outcome) = (0, Ok(()));
            nest.for_each_value(|[i, j, k]| {
                if outcome.is_ok() {
                    outcome = function(a[i], b[j], c[k]).map(|value| result[place] = value);
                }
                place += 1;
            });
            outcome
        })?;
        Ok(result.unpermute(&order))
    }

    /// [`Planner::try_each`] for a function of two values that cannot fail.
    pub(crate) fn each_pair<A: Word, B: Word, R: Word>(
        &mut self,
        ty: Type,
        [a, b]: [&Tensor; 2],
        function: impl Fn(A, B) -> R + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.try_each(ty, [a, b, b], move |a, b, _: B| Ok(function(a, b)))
    }

    /// Likewise of one value.
    pub(crate) fn each<A: Word, R: Word>(
        &mut self,
        ty: Type,
        x: &Tensor,
        function: impl Fn(A) -> R + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.each_pair(ty, [x, x], move |x, _: A| function(x))
    }
}

/// The operands in their common shape, with their axes in the order in which the largest has them in memory.
fn aligned<const N: usize>(operands: [&Tensor; N]) -> Result<(Vec<usize>, [Tensor; N])> {
    let shape = common_shape(operands.map(|operand| &operand.shape[..]))?;
    let operands = operands.iter().map(|operand| operand.broadcast(&shape)).collect::<Result<Vec<_>>>()?;
    // Moving a constant costs nothing in a run, so it does not lead.
    let lead = operands.iter().rev().max_by_key(|operand| (operand.compact().len(), !operand.is_constant()));
    let order = lead.expect("there is an operand").order();
    let operands = std::array::from_fn(|index| operands[index].permute(&order));
    Ok((order, operands))
}

/// The stride of the innermost axis that has more than one place.
fn inner_stride(x: &Tensor) -> usize {
    x.shape.iter().rposition(|&size| size > 1).map_or(1, |axis| x.strides[axis])
}
