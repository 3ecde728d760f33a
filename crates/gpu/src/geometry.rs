//! The sizes of a layer and the places of its weights, which its kernels are compiled for.
//!
//! A matrix is stored in *quads* of four neighbouring terms, with zeros after the last. Threads that take neighbouring
//! columns then read neighbouring memory:
//!
//! ```text
//! matrices:  | W: terms 0-3 of column 0, of column 1, ... | terms 4-7 of each | ... | R | the projection |
//! vectors:   | the input bias | the recurrent bias | the peepholes |
//! ```

use std::fmt::Write;

use recurra_cells::Backward;
use recurra_kernels::{LayerInput, LayerShape, PhaseVisitor};

use crate::equations::record;
use crate::error::{Result, unsupported};

/// Terms in a quad.
pub(crate) const QUAD: usize = 4;
/// The most terms in a sum. Some drivers silently end a thread's loops after 65,535 turns in all, which this stays
/// below.
const MAX_DEPTH: usize = 1 << 17;

#[derive(Clone, Copy)]
pub(crate) struct DeviceMatrix {
    /// In quads.
    pub(crate) start: usize,
    pub(crate) columns: usize,
    pub(crate) depth: usize,
}

impl DeviceMatrix {
    pub(crate) fn check(self) -> Result<()> {
        if self.depth <= MAX_DEPTH {
            return Ok(());
        }
        let reason = format_args!("its kernels take at most {MAX_DEPTH}; use the CPU");
        unsupported(format_args!("a sum of {} terms on a GPU", self.depth), reason)
    }

    fn end(self) -> usize {
        self.start + self.depth.div_ceil(QUAD) * self.columns
    }

    /// The start and the terms of each quad, first in a row-major matrix and then here, counted in weights.
    pub(crate) fn quads(self) -> impl Iterator<Item = (usize, usize, usize)> {
        (0..self.columns).flat_map(move |column| {
            (0..self.depth).step_by(QUAD).map(move |term| {
                let place = self.start + term / QUAD * self.columns + column;
                (column * self.depth + term, place * QUAD, QUAD.min(self.depth - term))
            })
        })
    }

    /// The bytes up to its end, for weights of `size` bytes.
    pub(crate) fn bytes(self, size: usize) -> usize {
        self.end() * QUAD * size
    }

    /// Takes it from row-major weights of `size` bytes.
    pub(crate) fn pack(self, packed: &mut [u8], rows: &[u8], size: usize) {
        for (from, to, terms) in self.quads() {
            packed[to * size..][..terms * size].copy_from_slice(&rows[from * size..][..terms * size]);
        }
    }

    pub(crate) fn literal(self) -> String {
        format!("Matrix({}, {}, {})", self.start, self.columns, self.depth)
    }
}

/// All that a layer's kernels are compiled for.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub(crate) shape: LayerShape,
    /// The bytes of a weight.
    pub(crate) weight: usize,
}

impl Geometry {
    /// `G H`.
    pub(crate) fn columns(&self) -> usize {
        self.shape.kind.gates() * self.shape.hidden
    }

    /// `P`.
    pub(crate) fn state(&self) -> usize {
        self.shape.projection.unwrap_or(self.shape.hidden)
    }

    /// The columns of `W`, if it has one.
    pub(crate) fn features(&self) -> Option<usize> {
        if let LayerInput::Features(features) = self.shape.input { Some(features) } else { None }
    }

    /// `W`, `R` and the projection. One that it lacks is empty.
    pub(crate) fn matrices(&self) -> [DeviceMatrix; 3] {
        let input = DeviceMatrix { start: 0, columns: self.columns(), depth: self.features().unwrap_or(0) };
        let recurrent = DeviceMatrix { start: input.end(), columns: self.columns(), depth: self.state() };
        let columns = self.shape.projection.unwrap_or(0);
        [input, recurrent, DeviceMatrix { start: recurrent.end(), columns, depth: self.shape.hidden }]
    }

    /// The bytes of the matrices, and of the vectors.
    pub(crate) fn bytes(&self) -> [usize; 2] {
        let peepholes = if self.shape.options.peepholes { 3 * self.shape.hidden } else { 0 };
        [self.matrices()[2].bytes(self.weight), (2 * self.columns() + peepholes) * size_of::<f32>()]
    }

    /// The units of each phase.
    pub(crate) fn units(&self) -> impl Iterator<Item = usize> + use<> {
        let has_two = self.shape.kind.resets_before_product();
        [self.shape.hidden].into_iter().chain(self.shape.projection.or(has_two.then_some(self.shape.hidden)))
    }

    /// The declarations that `shaders/cell.wgsl` needs.
    pub(crate) fn cell_source(&self) -> String {
        let LayerShape { options, hidden, projection, .. } = self.shape;
        let mut phases = Phases { geometry: self, list: Vec::new() };
        self.shape.visit_phases(&mut phases);
        let [a, b, c, d] =
            if let LayerInput::Premultiplied { places } = self.shape.input { places } else { [0, 1, 2, 3] };
        let (count, state, columns) = (phases.list.len(), self.state(), self.columns());
        let ([(first, _), .., (last, _)] | [(first @ last, _)]) = &phases.list[..] else {
            unreachable!("a cell has a phase")
        };
        let mut source = format!(
            "const HIDDEN = {hidden}u;\nconst STATE = {state}u;\nconst COLUMNS = {columns}u;\n\
             const PLACES = vec4<u32>({a}, {b}, {c}, {d});\nconst PEEPHOLES = {};\nconst PROJECTS = {};\n\
             const PHASES = {count}u;\nconst FIRST = {first};\nconst LAST = {last};\n\
             fn equations(phase: u32, unit: Unit) -> vec2<f32> {{\n",
            options.peepholes,
            projection.is_some(),
        );
        if count > 1 {
            let _ = writeln!(source, "if phase == 0 {{\n{}}}", phases.list[0].1);
        }
        let _ = writeln!(source, "{}}}", phases.list[count - 1].1);
        source
    }
}

/// Collects each phase's `Phase` literal and equations.
struct Phases<'a> {
    geometry: &'a Geometry,
    list: Vec<(String, String)>,
}

impl PhaseVisitor for Phases<'_> {
    fn phase<P: Backward>(&mut self) {
        let (index, gates) = (self.list.len(), P::GATES);
        let units = self.geometry.units().nth(index).expect("each phase has its units");
        let [_, recurrent, projection] = self.geometry.matrices();
        let matrix = if P::USES.input { recurrent } else { projection };
        let literal = format!("Phase({index}, {}, {}, {}, {units})", matrix.literal(), gates.start, gates.len());
        self.list.push((literal, record::<P>(&self.geometry.shape.options)));
    }
}
