//! What the tests share.
//!
//! A test describes a [`Model`] and some [`Sequences`] in the reference's terms, then picks a [`Call`], which says
//! how they are laid out in memory and handed to the engine.

mod call;
pub mod cells;
mod compare;
pub mod layout;
mod model;
pub mod random;
mod sequences;
pub mod translate;

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Once;

pub use call::{Call, Output, States};
pub use compare::{Outcome, TOLERANCE, assert_close, assert_matches_reference, assert_same_bits, assert_same_outcomes};
use fastrand::Rng;
pub use layout::{Grid, Layout};
pub use model::{Model, holds};
use recurra::{Convention, Error, Isa, Rnn, Spec, Weights};
pub use sequences::{Irregular, Sequences};

/// The instruction sets of this CPU. Reports, once, those that cannot be tested here.
///
/// `RECURRA_ISA` narrows them to one, which spares time under an emulator.
pub fn tiers() -> Vec<Isa> {
    if std::env::var_os("RECURRA_ISA").is_some() {
        return vec![recurra::default_isa().unwrap()];
    }
    static REPORT: Once = Once::new();
    let available: Vec<_> = Isa::available().collect();
    assert!(available.contains(&Isa::Portable));
    REPORT.call_once(|| {
        for isa in Isa::ALL.iter().filter(|isa| !available.contains(isa)) {
            // The test harness would swallow `eprintln!`.
            writeln!(std::io::stderr().lock(), "skipped {isa}: not available on this CPU").unwrap();
        }
    });
    available
}

/// Those of the [`tiers`] whose f32 kernels differ.
pub fn isas() -> Vec<Isa> {
    let mut isas = tiers();
    isas.dedup_by_key(|isa| if *isa == Isa::Amx { Some("avx512") } else { isa.name().split('-').next() });
    isas
}

/// Each block size and its two neighbours.
pub fn around(blocks: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    blocks.into_iter().flat_map(|block| [block - 1, block, block + 1]).filter(|&size| size > 0).collect()
}

/// A stack with seeded weights in `±0.5`.
pub fn seeded(spec: Spec) -> Rnn {
    let mut rng = Rng::with_seed(7);
    Rnn::new(&spec, &Weights::from_fn(&spec, Convention::OneDnn, || rng.f32() - 0.5).unwrap()).unwrap()
}

/// Seeded values in `±1`.
pub fn noise(len: usize) -> Vec<f32> {
    translate::narrow(&random::values(&mut Rng::with_seed(8), len, 1.0))
}

/// The result must be an error whose message has every one of `words`.
#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted, where {words:?} was expected") };
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
