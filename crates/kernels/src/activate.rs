//! An activation on its own.

use recurra_cells::{Activation, Real};

use crate::float_mode::FlushSubnormals;
use crate::interleaved::Interleaved;
use crate::isa::Target;
use crate::vector::{Kernel, Vector};

/// Values in the widest vector.
const CHUNK: usize = 16;

/// Replaces each of `values` by its `activation`, with the bits that a cell would get.
pub fn activate(target: Target, activation: Activation, values: &mut [f32]) {
    let _mode = FlushSubnormals::new();
    let (chunks, rest) = values.as_chunks_mut();
    let mut last = [0.0; CHUNK];
    last[..rest.len()].copy_from_slice(rest);
    for chunks in [chunks, std::slice::from_mut(&mut last)] {
        // SAFETY: the target vouches for the CPU, and the chunks are borrowed exclusively.
        unsafe { target.entry::<Pointwise>()(&(chunks, activation)) };
    }
    rest.copy_from_slice(&last[..rest.len()]);
}

struct Pointwise;

impl Kernel for Pointwise {
    /// The chunks must be writable.
    type Args = (*mut [[f32; CHUNK]], Activation);

    #[inline(always)]
    unsafe fn run<V: Vector>(&(chunks, activation): &Self::Args) {
        const { assert!(CHUNK.is_multiple_of(V::LANES)) };
        for start in (0..chunks.len() * CHUNK).step_by(V::LANES) {
            // SAFETY: the vector is within the chunks.
            unsafe {
                let values = chunks.cast::<f32>().add(start);
                Interleaved([V::load(values)]).activate(activation).0[0].store(values);
            }
        }
    }
}
