//! Dense layers and convolutions. Each window of the operand is a row of a matrix product.
//!
//! Windows are multiplied where they lie if they come in long lines, and their layer takes their runs. Otherwise they
//! are gathered.

use std::sync::Arc;

use recurra_kernels::{
    Coding, DenseKernel, IntegerDense, Map, PackedDense, Rows, RowsMut, Target, Team, Unary, Windows, row_stride,
};

use super::{Context, Kernel, Reads};
use crate::graph::nest::Nest;
use crate::graph::op::Op;
use crate::graph::tensor::Tensor;

/// Windows that are gathered for one product: whole tiles of rows, and enough of them to repay reading the weights.
const BAND: usize = 96;
/// The windows in a line that repay reading the weights for it alone, and those that do if the weights stay in L2.
const LONG_LINE: [usize; 2] = [48, 18];
const CACHED_WEIGHTS: usize = 1 << 15;
/// With fewer rows, a product takes as long as with this many, as its time is that of reading the weights.
const FREE_ROWS: usize = 8;

/// The layer of one group of channels.
trait Layer: Send + Sync + 'static {
    /// What it reads besides its windows.
    type Terms<'a>: Copy;

    fn convolve(
        groups: &[Arc<Self>],
        team: &mut Team,
        rows: usize,
        to: RowsMut,
        from: Windows,
        rest: (Self::Terms<'_>, &mut [f32]),
    );
}

impl Layer for PackedDense {
    type Terms<'a> = ();

    fn convolve(
        groups: &[Arc<Self>],
        team: &mut Team,
        rows: usize,
        to: RowsMut,
        from: Windows,
        rest: ((), &mut [f32]),
    ) {
        Self::convolve(groups, team, rows, to, from, rest.1);
    }
}

impl Layer for IntegerDense {
    type Terms<'a> = Coding;

    fn convolve(
        groups: &[Arc<Self>],
        team: &mut Team,
        rows: usize,
        to: RowsMut,
        from: Windows,
        rest: (Coding, &mut [f32]),
    ) {
        Self::convolve(groups, team, rows, to, from, rest.0);
    }
}

/// A layer whose packed weights are an operand, from `start` on.
struct LateLayer {
    kernel: DenseKernel,
    start: usize,
}

impl Layer for LateLayer {
    type Terms<'a> = &'a [f32];

    fn convolve(
        groups: &[Arc<Self>],
        team: &mut Team,
        rows: usize,
        to: RowsMut,
        from: Windows,
        (packed, _): (&[f32], &mut [f32]),
    ) {
        groups[0].kernel.run_groups(team, (&packed[groups[0].start..], groups.len()), rows, to, from);
    }
}

/// The way over an op's windows.
struct WindowLoop {
    starts: Nest<1>,
    per_token: usize,
    /// Where each run of memory starts in a group's window, and the length of all.
    runs: (Vec<usize>, usize),
    group_stride: usize,
    /// The values that a window gives, and the words of the weights that it meets.
    width: usize,
    weights: usize,
    /// If the windows are gathered: the most of them, and how far apart they are put.
    band: Option<[usize; 2]>,
    copy: Map,
}

impl WindowLoop {
    fn new(op: &Op, groups: usize, shortest_run: Option<usize>, target: Target) -> Self {
        let (x, shape) = (&op.reads[0], op.outer_shape());
        let (starts, per_token) = (Nest::new(shape, [&x.strides]), shape[1..].iter().product::<usize>());
        let (channels, weights) = (x.shape[x.rank() - 1] / groups, op.weights().unwrap_or(0));
        let (runs, len) = runs(x, op.outer, channels);
        let has_lines = starts.is_line() || starts.columns.size >= LONG_LINE[usize::from(weights <= CACHED_WEIGHTS)];
        let in_place = has_lines && (runs.len() == 1 || shortest_run.is_some_and(|shortest| len >= shortest));
        Self {
            starts,
            per_token,
            band: (!in_place).then(|| [(shape[0] * per_token).min(BAND), row_stride(runs.len() * len)]),
            runs: (runs, len),
            group_stride: channels * x.strides[x.rank() - 1],
            width: op.writes[0].shape[op.outer],
            weights,
            copy: Map::new(target, Unary::COPY),
        }
    }

    fn scratch_len(&self) -> usize {
        self.band.map_or(0, |[rows, pitch]| rows * pitch)
    }

    /// Whether the windows are the rows of one plain matrix, for so many `groups`.
    fn is_matrix(&self, groups: usize) -> bool {
        groups == 1 && self.band.is_none() && self.runs.0.len() == 1 && self.starts.is_line()
    }

    /// The rows of that matrix, the place for their results, and the matrix itself.
    #[inline]
    fn as_matrix<'a, 'b>(&self, result: &'a mut [f32], context: &Context<'b>) -> (usize, RowsMut<'a>, Rows<'b>) {
        let line = self.starts.columns;
        (line.turns(context.tokens), RowsMut::new(result, self.width), Rows::new(context.reads.get(0), line.strides[0]))
    }

    fn run<L: Layer>(&self, groups: &[Arc<L>], terms: L::Terms<'_>, result: &mut [f32], context: Context) {
        let Self { ref starts, runs: (ref runs, len), group_stride, width, .. } = *self;
        let (Context { tokens, reads, scratch, engine }, [stride]) = (context, starts.columns.strides);
        let (x, line, positions) = (reads.get::<f32>(0), starts.columns.turns(tokens), tokens * self.per_token);
        let (windows, scratch) = scratch.split_at_mut(self.scratch_len());
        let each = self.weights / groups.len();
        let mut multiply = |groups: &[Arc<L>], rows: usize, start: usize, from: Windows| {
            let team = &mut engine.team(2 * rows.max(FREE_ROWS) as u64 * (each * groups.len()) as u64);
            L::convolve(groups, team, rows, RowsMut::new(&mut result[start..], width), from, (terms, scratch));
        };
        let Some([band, pitch]) = self.band else {
            let mut done = 0;
            return starts.for_each_row(tokens, |[start]| {
                multiply(
                    groups,
                    line,
                    done * width,
                    Windows { starts: Rows::new(&x[start..], stride), runs, group_stride },
                );
                done += line;
            });
        };
        for group in 0..groups.len() {
            let (x, mut done, mut waiting) = (&x[group * group_stride..], 0, 0);
            starts.for_each_row(tokens, |[mut start]| {
                let mut left = line;
                while left > 0 {
                    let rows = left.min(band - waiting);
                    for (run, offset) in runs.iter().enumerate() {
                        let to = RowsMut::new(&mut windows[waiting * pitch + run * len..], pitch);
                        self.copy.run([rows, len], to, Rows::new(&x[start + offset..], stride));
                    }
                    (waiting, left, start) = (waiting + rows, left - rows, start + rows * stride);
                    if waiting == band || done + waiting == positions {
                        let place = done * width + group * width / groups.len();
                        multiply(&groups[group..=group], waiting, place, Rows::new(windows, pitch).into());
                        done += std::mem::take(&mut waiting);
                    }
                }
            });
        }
    }
}

pub(super) fn compile(op: &Op, layers: Arc<[Arc<PackedDense>]>, target: Target) -> Kernel {
    let windows = WindowLoop::new(op, layers.len(), layers[0].shortest_run(), target);
    let (per_token, weights, most) = (windows.per_token, windows.weights, op.outer_shape()[0] * windows.per_token);
    let scratch = windows.scratch_len() + layers[0].scratch_len(most);
    let is_dense = windows.is_matrix(layers.len());
    Kernel::new(move |result: &mut [f32], context| {
        if is_dense && context.engine.threads < 2 {
            let (rows, to, from) = windows.as_matrix(result, &context);
            layers[0].run_in_turn(context.reads.place.step, rows, to, from, context.scratch);
        } else {
            windows.run(&layers, (), result, context);
        }
        Ok(())
    })
    .with_scratch(scratch)
    .with_products(&[per_token, weights])
}

/// The op reads rows, and then the packed weights of so many `groups`, which are the same for all its tokens.
pub(crate) fn compile_late(op: &Op, kernel: DenseKernel, groups: usize, target: Target) -> Kernel {
    let windows = WindowLoop::new(op, groups, None, target);
    let layers =
        Vec::from_iter((0..groups).map(|group| Arc::new(LateLayer { kernel, start: group * kernel.packed_len() })));
    let (scratch, sizes) = (windows.scratch_len(), [windows.per_token, windows.weights]);
    let is_dense = windows.is_matrix(groups);
    Kernel::new(move |result: &mut [f32], context| {
        let packed = context.reads.get(1);
        if is_dense && context.engine.threads < 2 {
            let (rows, to, from) = windows.as_matrix(result, &context);
            kernel.run_in_turn(context.reads.place.step, packed, rows, to, from);
        } else {
            windows.run(&layers, packed, result, context);
        }
        Ok(())
    })
    .with_scratch(scratch)
    .with_products(&sizes)
}

/// The op reads windows of encoded places, and then the zero and the scale of their codes, which each token has.
pub(crate) fn compile_integer(op: &Op, layers: Arc<[Arc<IntegerDense>]>, is_signed: bool, target: Target) -> Kernel {
    let (windows, x) = (WindowLoop::new(op, layers.len(), Some(IntegerDense::SHORTEST_RUN), target), &op.reads[0]);
    let (scratch, taps) = (windows.scratch_len(), x.shape[op.outer..x.rank() - 1].iter().product());
    let sizes = [windows.per_token, taps, layers[0].channels(), windows.width];
    let is_shared = op.reads[1..].iter().all(|term| term.strides[0] == 0);
    let action = move |result: &mut [f32], context: Context| {
        let term = |reads: Reads, index: usize| reads.get::<f32>(index)[0];
        let coding = Coding { zero: term(context.reads, 1), scale: term(context.reads, 2), is_signed };
        windows.run(&layers, coding, result, context);
        Ok(())
    };
    if is_shared { Kernel::new(action) } else { Kernel::for_each_token(action) }
        .with_scratch(scratch)
        .with_products(&sizes)
}

/// The start of each run of memory in one group's window, and the length of all.
fn runs(x: &Tensor, outer: usize, channels: usize) -> (Vec<usize>, usize) {
    let window = x.slice(x.rank() - 1, 0, channels, 1);
    let nest = Nest::new(&[&[1], &window.shape[outer..]].concat(), [&window.strides[outer - 1..]]);
    let (mut starts, len) = (Vec::new(), if nest.columns.strides == [1] { nest.columns.size } else { 1 });
    let push = |[start]: [usize; 1]| starts.push(start);
    if len > 1 {
        nest.for_each_row(1, push)
    } else {
        nest.for_each_value(1, push)
    }
    (starts, len)
}
