//! The sums over all steps. Each takes a chunk of steps at once, from where the chunk's program left its factors.

use recurra_kernels::{ColumnSum, LINE, OuterSum, Rows, Target};

use crate::graph::kernel::{Arguments, Engine};
use crate::graph::program::Output;
use crate::graph::tensor::Tensor;

/// The rows that repay reading and writing a sum of outer products.
const ENOUGH_ROWS: usize = 192;

pub(super) struct Total {
    /// Those of one step. Each is `[K, G, width]`, with no gaps along its last axis.
    pub(super) factors: Vec<Tensor>,
    kernel: Summation,
}

enum Summation {
    Rows(ColumnSum),
    Outer(OuterSum),
}

/// What a chunk has left for a total.
pub(super) struct Terms<'a> {
    /// One for each factor.
    pub(super) outputs: &'a [Output],
    pub(super) arguments: &'a dyn Arguments,
    pub(super) arena: &'a [f32],
    pub(super) steps: usize,
    pub(super) is_first: bool,
}

/// The stride of a factor's rows through all steps, if they have one.
fn even_stride(factor: &Tensor, step_stride: usize) -> Option<usize> {
    let [rows, stride] = [factor.shape[0], factor.strides[0]];
    if rows == 1 { Some(step_stride) } else { (step_stride == rows * stride).then_some(stride) }
}

impl Total {
    pub(super) fn of_rows(factors: Vec<Tensor>, target: Target) -> Self {
        Self { factors, kernel: Summation::Rows(ColumnSum::new(target)) }
    }

    pub(super) fn of_outer_products(factors: [Tensor; 2], target: Target) -> Self {
        let kernel = Summation::Outer(OuterSum::new(target, factors.each_ref().map(|factor| factor.shape[2])));
        Self { factors: factors.into(), kernel }
    }

    fn rows(&self) -> usize {
        self.factors[0].shape[0]
    }

    fn groups(&self) -> usize {
        self.factors[0].shape[1]
    }

    /// The values in its result.
    pub(super) fn len(&self) -> usize {
        match self.kernel {
            Summation::Rows(_) => self.factors[0].shape[2],
            Summation::Outer(_) => self.groups() * self.factors[0].shape[2] * self.factors[1].shape[2],
        }
    }

    /// The operations of one step.
    pub(super) fn flops(&self) -> u64 {
        2 * self.rows() as u64 * self.len() as u64
    }

    /// The steps that it would like a chunk to have.
    pub(super) fn wanted_steps(&self) -> usize {
        if matches!(self.kernel, Summation::Outer(_)) { ENOUGH_ROWS.div_ceil(self.rows()) } else { 1 }
    }

    /// The values that it keeps from chunk to chunk.
    pub(super) fn partial_len(&self) -> usize {
        match &self.kernel {
            Summation::Rows(_) => self.len(),
            Summation::Outer(kernel) => self.groups() * kernel.packed_len(),
        }
        .next_multiple_of(LINE)
    }

    /// The room for a dense copy of a factor.
    fn copy_len(factor: &Tensor, steps: usize) -> usize {
        (steps * factor.len() + OuterSum::SLACK).next_multiple_of(LINE)
    }

    pub(super) fn scratch_len(&self, steps: usize, threads: usize) -> usize {
        let Summation::Outer(kernel) = &self.kernel else { return 0 };
        let copies = self.factors.iter().map(|factor| Self::copy_len(factor, steps)).sum::<usize>();
        copies + threads * kernel.scratch_len(steps * self.rows())
    }

    pub(super) fn add(&self, partial: &mut [f32], terms: &Terms, scratch: &mut [f32], engine: &mut Engine) {
        match &self.kernel {
            Summation::Rows(kernel) => self.add_rows(*kernel, &mut partial[..self.len()], terms),
            Summation::Outer(kernel) => self.add_outer_products(kernel, partial, terms, scratch, engine),
        }
    }

    fn add_rows(&self, kernel: ColumnSum, sums: &mut [f32], terms: &Terms) {
        if terms.is_first {
            sums.fill(0.0);
        }
        let factor = |index: usize| {
            Some((self.factors.get(index)?, terms.outputs[index].in_place(terms.arguments, terms.arena)))
        };
        let factors = [factor(0), factor(1)];
        let is_even = factors.iter().flatten().all(|&(view, (_, stride))| even_stride(view, stride).is_some());
        let together = if is_even { terms.steps } else { 1 };
        for step in (0..terms.steps).step_by(together) {
            let [a, b] = factors.map(|factor| {
                let (view, (values, stride)) = factor?;
                Some(Rows::new(&values[step * stride..], even_stride(view, stride).unwrap_or(view.strides[0])))
            });
            kernel.run(sums, together * self.rows(), a.expect("there is a factor"), b);
        }
    }

    fn add_outer_products(
        &self,
        kernel: &OuterSum,
        partial: &mut [f32],
        terms: &Terms,
        scratch: &mut [f32],
        engine: &mut Engine,
    ) {
        let (&Terms { outputs, arguments, arena, steps, is_first }, rows) = (terms, terms.steps * self.rows());
        let (first, scratch) = scratch.split_at_mut(Self::copy_len(&self.factors[0], steps));
        let (second, scratch) = scratch.split_at_mut(Self::copy_len(&self.factors[1], steps));
        // The values of each factor, and the strides of its rows and its groups.
        let factors = [(0, first), (1, second)].map(|(index, copy): (usize, &mut [f32])| {
            let (view, (values, stride)) = (&self.factors[index], outputs[index].in_place(arguments, arena));
            let has_slack = values.len() >= (steps - 1) * stride + view.extent() + OuterSum::SLACK;
            if let Some(stride) = even_stride(view, stride).filter(|_| has_slack) {
                return (values, stride, view.strides[1]);
            }
            outputs[index].write(arguments, arena, [steps, 1], copy);
            (&*copy, view.shape[1] * view.shape[2], view.shape[2])
        });
        let team = &mut engine.team(self.flops() / self.groups() as u64 * steps as u64);
        for (group, packed) in partial.chunks_exact_mut(kernel.packed_len()).take(self.groups()).enumerate() {
            let factors =
                factors.map(|(values, stride, group_stride)| Rows::new(&values[group * group_stride..], stride));
            kernel.run(team, packed, (rows, !is_first), factors, scratch);
        }
    }

    pub(super) fn finish(&self, partial: &[f32], to: &mut [f32]) {
        let Summation::Outer(kernel) = &self.kernel else { return to.copy_from_slice(&partial[..self.len()]) };
        let results = to.chunks_exact_mut(self.len() / self.groups());
        partial.chunks_exact(kernel.packed_len()).zip(results).for_each(|(packed, to)| kernel.unpack(packed, to));
    }
}
