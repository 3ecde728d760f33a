//! The choice of instruction set. Under an emulator of an older CPU, an instruction outside its feature check traps.

use recurra::{Batch, Cell, Convention, Direction, Isa, Precision, Rnn, Spec, Weights};

use crate::support::{assert_refused, noise};

#[test]
fn the_default_is_the_best_that_the_cpu_has_and_runs_every_cell_in_every_type() {
    let best = Isa::available().last().unwrap();
    if let Ok(expected) = std::env::var("RECURRA_EXPECTED_ISA") {
        assert_eq!(best.name(), expected);
    }
    for (&(_, cell), precision) in
        Cell::NAMED.iter().flat_map(|cell| Precision::PLAIN.iter().map(move |precision| (cell, precision)))
    {
        let (spec, mut values) =
            (Spec::new(cell, 19, 33).with_direction(Direction::Concat), noise(999).into_iter().cycle());
        let weights = Weights::from_fn(&spec, Convention::OneDnn, || values.next().unwrap() / 8.0).unwrap();
        for rows in [1, 11] {
            let (x, attention) = (noise(3 * rows * 19), vec![0.5; 3 * rows]);
            let batch = Batch::time_major(&x, 3, rows);
            let batch = if cell.kind().has_attention() { batch.with_attention(&attention) } else { batch };
            let found = Rnn::with_options(&spec, &weights, precision.clone()).unwrap().run(&batch).unwrap().0;
            let plain = Rnn::with_options(&spec, &weights, Isa::Portable).unwrap().run(&batch).unwrap().0;
            assert!(
                found.iter().zip(plain).all(|(found, plain)| (found - plain).abs() < 0.03),
                "{cell} in {precision}"
            );
        }
        for &isa in Isa::ALL.iter().filter(|isa| !isa.is_available()) {
            assert_refused(Rnn::with_options(&spec, &weights, isa), &[isa.name(), "not supported"]);
        }
    }
}
