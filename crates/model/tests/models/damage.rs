//! A damaged file gives an error, or a model that runs. It never gives a panic.

use recurra::{Cell, Spec};

use crate::support::{assert_refused, load};
use crate::{amp, onnx, state_dict};

pub fn files() -> Vec<Vec<u8>> {
    let mut files =
        [amp::nam(1.0), amp::guitarml(), amp::rtneural()].map(|json| json.to_string().into_bytes()).to_vec();
    files.push(state_dict::saved(Spec::new(Cell::lstm(), 2, 3).with_projection(2), "lstm.").1);
    files.push(onnx::unit("LSTM", 0.5).strings("activations", &["Elu", "Tanh", "Relu"]).float("clip", 2.0).file());
    files
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for file in files() {
        for len in 0..file.len() {
            assert!(load(&file[..len]).is_err(), "{}", file[..len].escape_ascii());
        }
    }
}

#[test]
fn changed_bytes_cause_no_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for file in files() {
        let mut refused = 0;
        for _ in 0..3000 {
            let (mut changed, digit) = (file.clone(), rng.u8(b'0'..=b'9'));
            changed[rng.usize(..file.len())] = if rng.bool() { rng.u8(..) } else { digit };
            let Ok(mut stream) = load(&changed).and_then(|model| model.stream(1)) else {
                refused += 1;
                continue;
            };
            stream.process(&vec![0.5; stream.input_size()], &mut vec![0.0; stream.output_size()]).unwrap();
        }
        assert!((1..3000).contains(&refused));
    }
}

#[test]
fn other_files_are_told_apart() {
    assert_refused(load(b""), &["empty file"]);
    assert_refused(load(b"PK\x03\x04...."), &["zip archive", "cut off"]);
    assert_refused(load(b"RIFF....WAVE"), &["RIFF"]);
    assert_refused(load(b"{\"a\": 1}"), &["architecture", "layers", "model_data"]);
}
