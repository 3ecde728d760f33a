//! Telling a model's weights from what a training script saves beside them.

/// A word in the name of something that holds only the state of training.
const HOLDERS: [&str; 10] =
    ["callbacks", "loops", "opt", "optim", "optimiser", "optimizer", "optimizers", "rng", "scheduler", "schedulers"];

/// The last word in the name of a counter or a score.
const RECORDS: [&str; 15] = [
    "acc",
    "accuracy",
    "count",
    "epoch",
    "epochs",
    "history",
    "iter",
    "iteration",
    "iterations",
    "loss",
    "losses",
    "lr",
    "score",
    "step",
    "steps",
];

/// Whether a tensor outside the stack `prefix` is no part of the model. In doubt it is one, which only asks the user.
pub(super) fn is_bookkeeping(name: &str, prefix: &str, is_float: bool, shape: &[usize]) -> bool {
    // The keys that lead to the stack say nothing of this tensor.
    let shared = name.split('.').zip(prefix.split('.')).take_while(|(own, other)| own == other).count();
    let own = name.splitn(shared + 1, '.').last().unwrap_or(name).to_ascii_lowercase();
    let mut words = own.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    let is_parameter = words.clone().any(|word| matches!(word, "weight" | "bias"));
    let is_counter_or_seed =
        !is_float && !is_parameter && (shape.iter().all(|&size| size == 1) || own.contains("random"));
    is_counter_or_seed
        || words.clone().any(|word| HOLDERS.contains(&word))
        || words.next_back().is_some_and(|word| RECORDS.contains(&word))
}
