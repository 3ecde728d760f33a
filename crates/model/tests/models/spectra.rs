//! Fourier transforms, and the models that compute their own spectrogram.

use std::f64::consts::TAU;

use crate::cases;
use crate::layers::result;
use crate::protobuf::Onnx;
use crate::streams::streams_in_random_blocks;
use crate::support::{array, assert_close, assert_refused, floats, load, noise, run};

pub const SPECTRA: &[u8] = include_bytes!("../files/spectra.zip");

#[test]
fn every_operator_gives_the_answers_of_onnx_runtime() {
    cases::check_all(&cases::read(SPECTRA), 2e-5);
}

#[test]
fn a_causal_front_end_streams_with_the_bits_of_a_whole_run() {
    let mut rng = fastrand::Rng::with_seed(1);
    let fronts = Vec::from_iter(cases::read(SPECTRA).into_iter().filter(|(name, _)| name.starts_with("front")));
    assert!(!fronts.is_empty());
    for (name, case) in fronts {
        let (model, inputs) = (load(&case.file).unwrap(), case.runs[0].inputs());
        let outcome = streams_in_random_blocks(&model, inputs[0].1, &run(&model, &inputs).unwrap()[0], &mut rng);
        assert!(matches!(outcome, Ok(true)), "{name}: {outcome:?}");
    }
}

fn integer(node: Onnx, name: &str, value: i64) -> Onnx {
    node.raw(name, 7, &[], &value.to_le_bytes())
}

#[test]
fn long_transforms_follow_the_definition_and_allocate_nothing() {
    let mut session = load(&Onnx::new("DFT", &["y"]).input("x").file()).unwrap().session(1);
    // Each takes another algorithm.
    for len in [1, 400, 512, 719, 1009, 1763] {
        let x = noise(&[1, len, 1], len as u64);
        session.run(&[("x", &x)]).unwrap();
        assert_eq!(allocation_counter::measure(|| _ = session.run(&[("x", &x)]).unwrap()).count_total, 0);
        let (y, norm) = (floats(&session.run(&[("x", &x)]).unwrap()[0].1), (len as f32).sqrt());
        let part = |index: usize| {
            let wave =
                |place: usize| (TAU * ((index / 2 * place) as f64 / len as f64 + (index % 2) as f64 / 4.0)).cos();
            floats(&x).iter().enumerate().map(|(place, &x)| f64::from(x / norm) * wave(place)).sum::<f64>()
        };
        let found = Vec::from_iter(y.iter().map(|value| value / norm));
        assert_close(&found, &Vec::from_iter((0..2 * len).map(part)), 2e-6, len);
    }
}

#[test]
fn a_steady_signal_has_a_phase_where_it_has_one_in_onnx_runtime() {
    let imaginary_parts = |len: usize, level: f32| {
        let y = result(Onnx::new("DFT", &["y"]).stored("x", &array(&[1, len, 1], &vec![level; len]))).unwrap();
        Vec::from_iter(floats(&y).iter().copied().skip(1).step_by(2))
    };
    let parts = imaginary_parts(20, -1.0);
    assert!(!parts.contains(&0.0) && [parts[0], parts[10]] == [f32::MIN_POSITIVE; 2], "{parts:?}");
    assert_eq!(imaginary_parts(16, -1.0), [0.0; 16]);
    assert_eq!(imaginary_parts(20, 0.0), [0.0; 20]);
}

#[test]
fn a_one_sided_spectrum_is_cut_or_padded_to_suit_its_signal() {
    let spectrum = [4.0, 9.0, 0.0, -2.0, 8.0, 9.0, 9.0, 9.0];
    for (bins, expected) in [(4, [3.0, 0.0, 3.0, -2.0]), (2, [1.0, 2.0, 1.0, 0.0])] {
        let node = Onnx::new("DFT", &["y"]).stored("x", &array(&[1, bins, 2], &spectrum[..2 * bins]));
        let signal = result(integer(node.int("inverse", 1).int("onesided", 1), "length", 4)).unwrap();
        assert_close(floats(&signal), &expected, 1e-6, bins);
    }
}

#[test]
fn sizes_that_do_not_suit_a_transform_are_refused() {
    let of = |operator, parts| Onnx::new(operator, &["y"]).stored("x", &noise(&[1, 8, parts], 1));
    assert_refused(result(of("DFT", 3)), &["DFT node", "1 or 2"]);
    assert_refused(result(of("DFT", 2).int("onesided", 1)), &["onesided"]);
    assert_refused(result(integer(of("DFT", 1).input(""), "axis", -1)), &["axis", "-1"]);
    for len in [0, 1 << 26] {
        assert_refused(result(integer(of("DFT", 1), "length", len)), &["length of its transform"]);
    }
    assert_refused(result(integer(of("DFT", 1), "length", 4_000_037)), &["tables", "MiB"]);
    assert_refused(result(integer(of("STFT", 1), "step", 0)), &["step", "at least 1"]);
    let stft = integer(of("STFT", 1), "step", 2);
    assert_refused(result(stft.clone().stored("window", &noise(&[9], 1))), &["signal", "9 samples"]);
    assert_refused(result(integer(stft.stored("window", &noise(&[4], 1)), "length", 5)), &["window", "[5]"]);
}
