//! The kernels, what each supports, and the choice among them.

use std::fmt::{self, Write};
use std::str::FromStr;

use crate::device::Gpu;
use crate::error::{Error, Result, invalid, unsupported};
use crate::geometry::{DeviceMatrix, Geometry, QUAD};

/// The registers, of 32 bits, that a persistent workgroup may fill with weights: in all, and in each thread.
const KEPT_REGISTERS: [usize; 2] = [48 * 1024, 128];
/// Beyond this, one workgroup cannot hold enough of `R`, or multiply it fast enough.
const PERSISTENT_WEIGHTS: usize = 4 * 128 * 128;
/// The rows up to which each gets a persistent workgroup of its own, as a large GPU has about as many cores.
const PERSISTENT_ALONE: usize = 128;
/// The rows that share a persistent workgroup beyond that.
const PERSISTENT_ROWS: usize = 4;
/// The rows up to which reading the weights for each is faster than leaving most of a tile idle.
const SUBGROUP_ROWS: usize = 4;

pub(crate) const TRANSFER_SOURCE: &str =
    concat!(include_str!("shaders/workspace.wgsl"), include_str!("shaders/transfer.wgsl"));

/// A way to take a layer through time. The input's product is always a tiled one, over many steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kernel {
    /// One workgroup takes a few rows through many steps, with `R` on the chip. It is for small layers.
    Persistent,
    /// A dispatch for each step, in which subgroups share out the sum of a matrix-vector product. It is for a few rows.
    Subgroup,
    /// A dispatch for each step, with the gates fused into a tiled product. It runs any layer.
    Step,
}

impl Kernel {
    /// Every kernel, in the order of their priority.
    pub const ALL: &[Self] = &[Self::Persistent, Self::Subgroup, Self::Step];

    /// Its name, which `parse` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Persistent => "persistent",
            Self::Subgroup => "subgroup",
            Self::Step => "step",
        }
    }

    /// Checks that it can run a layer on a device.
    pub(crate) fn check(self, gpu: &Gpu, geometry: &Geometry) -> Result<()> {
        let limits = gpu.limits();
        let threads = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) as usize;
        let reason = match self {
            Self::Persistent if geometry.columns() * geometry.state() > PERSISTENT_WEIGHTS => {
                "it takes recurrent matrices of up to 65,536 weights"
            }
            Self::Persistent if persistent_threads(geometry) > threads => "a workgroup has too few threads",
            Self::Persistent if persistent_bytes(geometry) > limits.max_compute_workgroup_storage_size as usize => {
                "a workgroup has too little memory"
            }
            Self::Subgroup if !gpu.device().features().contains(wgpu::Features::SUBGROUP) => {
                "the device has no subgroups"
            }
            _ => return Ok(()),
        };
        unsupported(format_args!("the {self} kernel"), format_args!("{reason}; the step kernel runs any layer"))
    }

    /// Those that suit a layer and a number of rows, in the order of their priority.
    pub(crate) fn suitable(gpu: &Gpu, geometry: &Geometry, rows: usize) -> impl Iterator<Item = Self> {
        let suits = move |&kernel: &Self| {
            (kernel != Self::Subgroup || rows <= SUBGROUP_ROWS) && kernel.check(gpu, geometry).is_ok()
        };
        Self::ALL.iter().copied().filter(suits)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Kernel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let names = || Vec::from_iter(Self::ALL.iter().map(|kernel| kernel.name())).join(", ");
        let found = Self::ALL.iter().copied().find(|kernel| kernel.name() == text);
        found.map_or_else(|| invalid("the kernel", format_args!("one of {}", names()), format_args!("{text:?}")), Ok)
    }
}

/// A [`Kernel`], with the choices that depend on the batch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Variant {
    PersistentAlone,
    PersistentShared,
    Subgroup,
    Step,
}

impl Variant {
    pub(crate) const COUNT: usize = 4;

    pub(crate) fn new(kernel: Kernel, rows: usize) -> Self {
        match kernel {
            Kernel::Persistent if rows <= PERSISTENT_ALONE => Self::PersistentAlone,
            Kernel::Persistent => Self::PersistentShared,
            Kernel::Subgroup => Self::Subgroup,
            Kernel::Step => Self::Step,
        }
    }

    /// Whether one dispatch takes all steps and phases.
    pub(crate) fn is_persistent(self) -> bool {
        matches!(self, Self::PersistentAlone | Self::PersistentShared)
    }
}

/// The `Call` of `shaders/weights.wgsl`.
#[derive(Clone, Copy, Default)]
pub(crate) struct DispatchParameters {
    pub(crate) rows: usize,
    pub(crate) steps: usize,
    pub(crate) step: usize,
    pub(crate) inputs: usize,
    pub(crate) products: usize,
    pub(crate) outputs: usize,
    pub(crate) initial: usize,
    pub(crate) last: usize,
    pub(crate) carry: usize,
    pub(crate) middle: usize,
}

impl DispatchParameters {
    pub(crate) fn one_step(rows: usize) -> Self {
        Self { rows, steps: 1, ..Self::default() }
    }

    pub(crate) fn words(self) -> [usize; 10] {
        let Self { rows, steps, step, inputs, products, outputs, initial, last, carry, middle } = self;
        [rows, steps, step, inputs, products, outputs, initial, last, carry, middle]
    }
}

/// One module of WGSL for a layer.
#[derive(Clone, Copy)]
pub(crate) enum Program {
    Product,
    Recurrence(Variant),
}

impl Program {
    pub(crate) fn index(self) -> usize {
        if let Self::Recurrence(variant) = self { variant as usize } else { Variant::COUNT }
    }

    /// The units, or columns, and the rows that one workgroup takes.
    fn tile(self) -> [usize; 2] {
        match self {
            Self::Product => [64, 64],
            Self::Recurrence(Variant::PersistentAlone) => [usize::MAX, 1],
            Self::Recurrence(Variant::PersistentShared) => [usize::MAX, PERSISTENT_ROWS],
            Self::Recurrence(Variant::Subgroup) => [4, 1],
            Self::Recurrence(Variant::Step) => [32, 16],
        }
    }

    pub(crate) fn workgroups(self, units: usize, rows: usize) -> [usize; 2] {
        [units.div_ceil(self.tile()[0]), rows.div_ceil(self.tile()[1])]
    }

    pub(crate) fn entries(self, geometry: &Geometry) -> &'static [&'static str] {
        match self {
            Self::Recurrence(variant) if !variant.is_persistent() => &["first", "last"][..geometry.units().count()],
            _ => &["main"],
        }
    }

    pub(crate) fn source(self, geometry: &Geometry) -> String {
        match self {
            Self::Product => product_source(geometry.matrices()[0], geometry.weight, false, false),
            Self::Recurrence(Variant::Step) => cell_module(geometry, self.tile(), include_str!("shaders/step.wgsl")),
            Self::Recurrence(Variant::Subgroup) => {
                cell_module(geometry, self.tile(), include_str!("shaders/subgroup.wgsl"))
            }
            Self::Recurrence(_) => {
                let body = persistent_source(geometry) + include_str!("shaders/persistent.wgsl");
                cell_module(geometry, [geometry.shape.hidden, self.tile()[1]], &body)
            }
        }
    }
}

/// `body`, after all that a kernel on weights of `size` bytes has.
fn module(size: usize, [units, rows]: [usize; 2], body: &str) -> String {
    let (quad, widened) = match size {
        2 => ("vec2<u32>", "vec4(unpack2x16float(quad.x), unpack2x16float(quad.y))"),
        _ => ("vec4<f32>", "quad"),
    };
    let shared = concat!(include_str!("shaders/workspace.wgsl"), include_str!("shaders/weights.wgsl"));
    format!(
        "{shared}alias Quad = {quad};\nfn widen(quad: Quad) -> vec4<f32> {{ return {widened}; }}\n\
         const TILE_UNITS = {units}u;\nconst TILE_ROWS = {rows}u;\n{body}"
    )
}

fn cell_module(geometry: &Geometry, tile: [usize; 2], body: &str) -> String {
    module(geometry.weight, tile, &[&geometry.cell_source(), include_str!("shaders/cell.wgsl"), body].concat())
}

/// A product that may start from a bias, and may add to its destination.
pub(crate) fn product_source(matrix: DeviceMatrix, size: usize, is_biased: bool, adds: bool) -> String {
    let constants = format!("const INPUT = {};\nconst BIASED = {is_biased};\nconst ADDS = {adds};\n", matrix.literal());
    module(size, Program::Product.tile(), &(constants + include_str!("shaders/product.wgsl")))
}

pub(crate) fn pointwise_source(geometry: &Geometry, units: usize) -> String {
    cell_module(geometry, [units, 1], include_str!("shaders/pointwise.wgsl"))
}

/// One for each column of `R`, and of the projection.
fn persistent_threads(geometry: &Geometry) -> usize {
    geometry.columns().max(geometry.state())
}

/// The most terms in a phase's operand, in whole quads.
fn persistent_depth(geometry: &Geometry) -> usize {
    geometry.state().max(geometry.shape.hidden).next_multiple_of(QUAD)
}

fn persistent_bytes(geometry: &Geometry) -> usize {
    let values = PERSISTENT_ROWS * (persistent_threads(geometry) + 2 * persistent_depth(geometry));
    values * size_of::<f32>()
}

/// The declarations that `shaders/persistent.wgsl` needs. An array stays in registers only if each index is a constant,
/// so its loops are written out.
fn persistent_source(geometry: &Geometry) -> String {
    let (threads, depth) = (persistent_threads(geometry), persistent_depth(geometry));
    let registers = (KEPT_REGISTERS[0] / threads).min(KEPT_REGISTERS[1]);
    let kept = geometry.state().div_ceil(QUAD).min(registers / geometry.weight);
    let (mut keep, mut multiply) = (String::new(), String::new());
    for quad in 0..kept {
        let _ = writeln!(keep, "kept[{quad}] = stored(FIRST.matrix, {quad}, column);");
        let _ = writeln!(multiply, "sum = add_quad(sum, widen(kept[{quad}]), operand_quad(start, {quad}));");
    }
    format!(
        "const THREADS = {threads}u;\nconst DEPTH = {depth}u;\nconst KEPT = {kept}u;\n\
         fn keep(column: u32) {{\n{keep}}}\n\
         fn multiply_kept(start: u32) -> f32 {{\nvar sum = 0.0;\n{multiply}return sum;\n}}\n"
    )
}
