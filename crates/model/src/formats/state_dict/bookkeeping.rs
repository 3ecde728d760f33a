//! Telling a model's weights from what a training script saves beside them.

use super::Tensor;

/// A word in the name of something that holds only the state of training.
const HOLDERS: [&str; 10] =
    ["callbacks", "loops", "opt", "optim", "optimiser", "optimizer", "optimizers", "rng", "scheduler", "schedulers"];

/// The last word in the name of a record of training that no module would call a weight.
const RECORDS: [&str; 8] = ["acc", "accuracy", "epoch", "epochs", "history", "loss", "losses", "lr"];

/// A word in the name of a counter.
const COUNTERS: [&str; 11] = [
    "averaged",
    "count",
    "counter",
    "iter",
    "iteration",
    "iterations",
    "step",
    "steps",
    "tracked",
    "updates",
    "version",
];

/// Whether a tensor outside the stack `prefix` is no part of the model. In doubt it is one, which only asks the user.
pub(super) fn is_bookkeeping(name: &str, prefix: &str, tensor: &impl Tensor) -> bool {
    // The keys that lead to the stack say nothing of this tensor.
    let shared = name.split('.').zip(prefix.split('.')).take_while(|(own, other)| own == other).count();
    let own = name.splitn(shared + 1, '.').last().unwrap_or(name).to_ascii_lowercase();
    let words = Vec::from_iter(own.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty()));
    let has = |known: &[&str]| words.iter().any(|word| known.contains(word));
    let is_single = tensor.shape().iter().all(|&size| size == 1);
    match words.last() {
        Some(&("weight" | "bias")) => false,
        Some(last) if RECORDS.contains(last) || own.starts_with("optimizer.") => true,
        // Among a model's own tensors, any other float is a weight, whatever it is called.
        _ if tensor.is_in_model() => !tensor.is_float() && is_single && has(&COUNTERS),
        _ => is_single || has(&HOLDERS) || has(&COUNTERS) || !tensor.is_float() && has(&["random", "state"]),
    }
}
