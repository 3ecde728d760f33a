//! A chain of pointwise functions and row reductions, taken a tile at a time.
//!
//! Each instruction is a loop over the tile, so dispatch is paid for each tile and not for each value, and what passes
//! between instructions stays in the L1 cache. An instruction has the same bits in any program.

use std::mem::MaybeUninit;

use crate::memory::buffer::LINE;
use crate::memory::strided::{Strided, assert_len_holds};
use crate::ops::fold::{RowFold, RowFoldArgs};
use crate::ops::instruction::{Function, Instruction, Operand, Origin};
use crate::ops::pointwise::{Map, MapArgs, PointwiseOperands, Select, SelectArgs, Zip, ZipArgs};
use crate::ops::standardize::{Standardize, StandardizeArgs};
use crate::simd::isa::Target;
use crate::simd::vector::EntryPoint;

/// The values that a tile's temporaries may take together: 8 KiB.
const TILE: usize = 2048;

/// Instructions over matrices that all have the same rows, compiled for one instruction set.
pub struct TileProgram {
    code: Vec<Code>,
    /// The sources, and then the results. After them, an address names the scratch.
    arrays: Vec<Array>,
    sources: usize,
    /// The width of every instruction, if columns do not mix. A tile may then be a part of a row.
    uniform: Option<usize>,
    /// Whether, besides, all rows follow each other with no gaps, and so make one.
    is_flat: bool,
    tile: [usize; 2],
    scratch: usize,
    entries: (EntryPoint<MapArgs>, EntryPoint<ZipArgs>, EntryPoint<SelectArgs>, EntryPoint<RowFoldArgs>),
    standardize: EntryPoint<StandardizeArgs>,
}

#[derive(Clone, Copy)]
struct Array {
    stride: usize,
    /// The columns that are used.
    width: usize,
    /// Whether all operands that read it repeat.
    repeats: bool,
}

struct Code {
    /// There is none if it is a [`Standardize`].
    function: Option<Function>,
    width: usize,
    /// Whether the tile's rows can be taken as one.
    is_flat: bool,
    to: Address,
    from: [Address; 4],
}

#[derive(Clone, Copy, Default)]
struct Address {
    array: usize,
    offset: usize,
    stride: usize,
    repeats: bool,
}

impl TileProgram {
    /// The most sources and results that a program has together.
    pub const MAX_ARRAYS: usize = 23;

    /// Each source has the stride of its rows. Each result has an instruction, and a stride likewise.
    ///
    /// # Panics
    /// If there are too many of those, or an instruction is empty or has operands that do not suit it.
    pub fn new(target: Target, instructions: &[Instruction], sources: &[usize], results: &[[usize; 2]]) -> Self {
        let (arrays, width) = (check(instructions, sources, results), instructions[0].width);
        let keeps_columns = |operand: &Operand| match operand.origin {
            Origin::Source(source) => operand.column == 0 && operand.repeats == arrays[source].repeats,
            Origin::Instruction(_) => !operand.repeats,
        };
        let is_fold = |line: &Instruction| matches!(line.function, Function::Fold(_));
        let uniform = instructions
            .iter()
            .all(|line| line.width == width && !is_fold(line) && line.operands.iter().all(keeps_columns));
        let is_flat = uniform && arrays.iter().all(|array| array.stride == if array.repeats { 0 } else { width });

        let (places, widths) = allocate(instructions, results);
        let tile = match widths.iter().copied().fold(0, usize::strict_add) {
            0 => [usize::MAX; 2],
            row if is_flat || uniform && row > TILE => [1, (TILE / widths.len()).next_multiple_of(4 * LINE)],
            row => [(TILE / row).max(1), width],
        };
        let mut scratch = 0_usize;
        let temporaries = Vec::from_iter(widths.iter().map(|&own| {
            let (offset, stride) = (scratch, if uniform { tile[1] } else { own });
            scratch = offset.strict_add(tile[0].strict_mul(stride).next_multiple_of(LINE));
            Address { array: arrays.len(), offset, stride, repeats: false }
        }));
        let array = |array: usize| Address { array, stride: arrays[array].stride, ..Address::default() };
        let written = |line: usize| match results.iter().position(|result| result[0] == line) {
            Some(result) => array(sources.len() + result),
            None => temporaries[places[line]],
        };
        let address = |&Operand { origin, column, repeats }: &Operand| {
            let matrix = match origin {
                Origin::Source(source) => array(source),
                Origin::Instruction(other) => written(other),
            };
            Address { offset: matrix.offset + column, repeats, ..matrix }
        };
        let (mut code, mut index) = (Vec::new(), 0);
        while let Some(line) = instructions.get(index) {
            if let Some(operands) = Standardize::find(instructions, index, results) {
                index += Standardize::LEN;
                let (to, from) = (written(index - 1), operands.each_ref().map(address));
                code.push(Code { function: None, width: line.width, is_flat: false, to, from });
                continue;
            }
            let (to, from) =
                (written(index), std::array::from_fn(|at| line.operands.get(at).map(address).unwrap_or_default()));
            let has_no_gaps = |address: &Address| address.stride == if address.repeats { 0 } else { line.width };
            let is_flat = !is_fold(line) && from[..line.operands.len()].iter().chain([&to]).all(has_no_gaps);
            code.push(Code { function: Some(line.function), width: line.width, is_flat, to, from });
            index += 1;
        }
        Self {
            code,
            arrays,
            sources: sources.len(),
            uniform: uniform.then_some(width),
            is_flat,
            tile,
            scratch,
            entries: (
                target.entry::<Map>(),
                target.entry::<Zip>(),
                target.entry::<Select>(),
                target.entry::<RowFold>(),
            ),
            standardize: target.entry::<Standardize>(),
        }
    }

    /// The scratch that it needs.
    pub fn scratch_len(&self) -> usize {
        self.scratch
    }

    /// Takes `rows` rows of each `source`, and writes those of each result to `results`, from its `start`.
    ///
    /// # Panics
    /// If a slice is too short.
    #[inline]
    pub fn run<'a>(
        &self,
        rows: usize,
        source: impl Fn(usize) -> &'a [f32],
        (results, start): (&mut [f32], impl Fn(usize) -> usize),
        scratch: &mut [f32],
    ) {
        let mut corners = [const { MaybeUninit::uninit() }; Self::MAX_ARRAYS + 1];
        let (len, results) = (results.len(), Strided::writing(results, 0));
        for (index, (&Array { stride, width, .. }, corner)) in self.arrays.iter().zip(&mut corners).enumerate() {
            let (view, len) = match index.checked_sub(self.sources).map(&start) {
                Some(start) => (results.at(0, start), len.saturating_sub(start)),
                None => {
                    let values = source(index);
                    (Strided::reading(values, 0), values.len())
                }
            };
            assert_len_holds(len, rows, width, stride);
            corner.write(view);
        }
        corners[self.arrays.len()].write(Strided::writing(&mut scratch[..self.scratch], 0));
        // SAFETY: those corners were written and checked, and the results and the scratch are borrowed exclusively.
        unsafe { self.run_tiles(rows, corners[..=self.arrays.len()].assume_init_mut()) }
    }

    /// # Safety
    /// Each array must have `rows` rows at its corner, and the last corner must be the scratch.
    unsafe fn run_tiles(&self, rows: usize, corners: &mut [Strided]) {
        let width = self.uniform.unwrap_or(1);
        let [rows, columns] = if self.is_flat { [rows.min(1), rows * width] } else { [rows, width] };
        let (mut row, mut column) = (0, 0);
        while row < rows {
            let size = [self.tile[0].min(rows - row), self.tile[1].min(columns - column)];
            // SAFETY: the tile is within the arrays, and the corners are at it.
            unsafe { self.run_tile(size, corners) };
            let (last_row, last_column) = (row, column);
            (row, column) = if column + size[1] < columns { (row, column + size[1]) } else { (row + size[0], 0) };
            for (corner, array) in corners.iter_mut().zip(&self.arrays).take_while(|_| row < rows) {
                let across = if array.repeats { 0 } else { column.wrapping_sub(last_column) };
                *corner = corner.at(0, across.wrapping_add((row - last_row) * array.stride));
            }
        }
    }

    /// # Safety
    /// The corners must be at a tile of so many rows. In a uniform program it has so many columns too.
    #[inline(always)]
    unsafe fn run_tile(&self, [rows, columns]: [usize; 2], corners: &[Strided]) {
        let (map, zip, select, fold) = self.entries;
        for &Code { function, width, is_flat, ref to, ref from } in &self.code {
            let view = |&Address { array, offset, stride, .. }| Strided { stride, ..corners[array].at(0, offset) };
            let (to, a, own) = (view(to), view(&from[0]), if self.uniform.is_some() { columns } else { width });
            let size = if is_flat && own == width { [1, rows * width] } else { [rows, own] };
            to.debug_assert_spans(size[0], if matches!(function, Some(Function::Fold(_))) { 1 } else { size[1] });
            // SAFETY: the target vouched for the CPU, and `new` checked that each operand is within its matrix.
            unsafe {
                match function {
                    Some(Function::Map(unary)) => map(&MapArgs(unary, PointwiseOperands { size, to, a, b: a })),
                    Some(Function::Zip(binary)) => {
                        let operands = PointwiseOperands { size, to, a, b: view(&from[1]) };
                        zip(&ZipArgs(binary, operands, [from[0].repeats, from[1].repeats]));
                    }
                    Some(Function::Select) => {
                        select(&SelectArgs { size, to, from: [0, 1, 2].map(|at| (view(&from[at]), from[at].repeats)) });
                    }
                    Some(Function::Fold(reduction)) => fold(&RowFoldArgs { reduction, size, to, from: a }),
                    None => (self.standardize)(&StandardizeArgs { size, to, from: from.each_ref().map(view) }),
                }
            }
        }
    }
}

/// Checks that each operand lies within its matrix, and describes the sources and then the results.
fn check(instructions: &[Instruction], sources: &[usize], results: &[[usize; 2]]) -> Vec<Array> {
    assert!(sources.len() + results.len() <= TileProgram::MAX_ARRAYS, "too many arrays");
    let mut arrays = Vec::from_iter(sources.iter().map(|&stride| Array { stride, width: 0, repeats: true }));
    for (line, Instruction { function, width, operands }) in instructions.iter().enumerate() {
        let is_valid = *width > 0 && operands.len() == function.arity();
        assert!(is_valid && operands.iter().any(|operand| !operand.repeats), "a bad instruction");
        for &Operand { origin, column, repeats } in operands {
            let end = column.strict_add(if repeats { 1 } else { *width });
            match origin {
                Origin::Source(source) => {
                    let array = &mut arrays[source];
                    (array.width, array.repeats) = (array.width.max(end), array.repeats && repeats);
                }
                Origin::Instruction(other) => assert!(end <= instructions[..line][other].result_width()),
            }
        }
    }
    let result =
        |&[line, stride]: &[usize; 2]| Array { stride, width: instructions[line].result_width(), repeats: false };
    arrays.extend(results.iter().map(result));
    arrays
}

/// The temporary of each instruction that is no result, and the width of each temporary. Once a value has been read
/// for the last time, the next of its width takes its place.
fn allocate(instructions: &[Instruction], results: &[[usize; 2]]) -> (Vec<usize>, Vec<usize>) {
    let mut last_use = Vec::from_iter(0..instructions.len());
    for (line, instruction) in instructions.iter().enumerate() {
        for operand in &instruction.operands {
            if let Origin::Instruction(other) = operand.origin {
                last_use[other] = line;
            }
        }
    }
    let (width, mut owners) = (|line: usize| instructions[line].result_width(), Vec::<usize>::new());
    let mut places = vec![0; instructions.len()];
    for line in (0..instructions.len()).filter(|&line| results.iter().all(|result| result[0] != line)) {
        let free = owners.iter().position(|&owner| last_use[owner] < line && width(owner) == width(line));
        places[line] = free.unwrap_or(owners.len());
        owners.resize(owners.len().max(places[line] + 1), line);
        owners[places[line]] = line;
    }
    (places, owners.into_iter().map(width).collect())
}
