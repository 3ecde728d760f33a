//! Loops over strided operands, merged into as few as their layouts allow.

/// One loop: its turns, and how far each operand moves in a turn.
#[derive(Clone, Copy)]
pub(crate) struct Axis<const N: usize> {
    pub(crate) size: usize,
    pub(crate) strides: [usize; N],
    /// Whether it goes over the tokens, and so has its size for each that a call has.
    is_counted: bool,
}

/// Kernels take the two innermost loops, as the rows and columns of a *block*.
pub(crate) struct Nest<const N: usize> {
    outer: Vec<Axis<N>>,
    pub(crate) rows: Axis<N>,
    pub(crate) columns: Axis<N>,
}

impl<const N: usize> Nest<N> {
    /// Visits a `shape` that is not empty in row-major order. Its first axis is the most tokens that a call has.
    pub(crate) fn new(shape: &[usize], strides: [&[usize]; N]) -> Self {
        let mut outer: Vec<Axis<N>> = Vec::new();
        for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size > 1) {
            let strides = strides.map(|strides| strides[axis]);
            match outer.last_mut() {
                Some(last) if last.strides == strides.map(|stride| stride * size) => {
                    *last = Axis { size: last.size * size, strides, ..*last };
                }
                _ => outer.push(Axis { size: if axis == 0 { 1 } else { size }, strides, is_counted: axis == 0 }),
            }
        }
        let [columns, rows] =
            [1, 0].map(|stride| outer.pop().unwrap_or(Axis { size: 1, strides: [stride; N], is_counted: false }));
        Self { outer, rows, columns }
    }

    /// Makes the rows of a loop that passes `test`, if an outer one does. That changes the order of the visits.
    pub(crate) fn prefer_rows(&mut self, test: impl Fn(&Axis<N>) -> bool) {
        if let Some(axis) = self.outer.iter_mut().find(|axis| test(axis)) {
            std::mem::swap(axis, &mut self.rows);
        }
    }

    /// Whether the columns are its only loop.
    #[inline]
    pub(crate) fn is_line(&self) -> bool {
        self.rows.size == 1 && !self.rows.is_counted
    }

    #[inline]
    pub(crate) fn block(&self, tokens: usize) -> [usize; 2] {
        [self.rows.turns(tokens), self.columns.turns(tokens)]
    }

    /// Visits each block, with where it starts in each operand.
    #[inline]
    pub(crate) fn for_each(&self, tokens: usize, mut visit: impl FnMut([usize; N])) {
        fn descend<const N: usize>(
            axes: &[Axis<N>],
            tokens: usize,
            at: [usize; N],
            visit: &mut impl FnMut([usize; N]),
        ) {
            let Some((axis, inner)) = axes.split_first() else { return visit(at) };
            (0..axis.turns(tokens)).for_each(|turn| descend(inner, tokens, axis.advance(at, turn), visit));
        }
        descend(&self.outer, tokens, [0; N], &mut visit);
    }

    /// Visits each row of each block.
    #[inline]
    pub(crate) fn for_each_row(&self, tokens: usize, mut visit: impl FnMut([usize; N])) {
        let rows = self.rows.turns(tokens);
        self.for_each(tokens, |starts| (0..rows).for_each(|row| visit(self.rows.advance(starts, row))));
    }

    /// Visits each value.
    #[inline]
    pub(crate) fn for_each_value(&self, tokens: usize, mut visit: impl FnMut([usize; N])) {
        let (columns, width) = (self.columns, self.columns.turns(tokens));
        self.for_each_row(tokens, |starts| (0..width).for_each(|column| visit(columns.advance(starts, column))));
    }
}

impl<const N: usize> Axis<N> {
    #[inline]
    pub(crate) fn turns(&self, tokens: usize) -> usize {
        if self.is_counted { self.size * tokens } else { self.size }
    }

    #[inline]
    pub(crate) fn advance(&self, starts: [usize; N], turns: usize) -> [usize; N] {
        std::array::from_fn(|operand| starts[operand] + turns * self.strides[operand])
    }
}
