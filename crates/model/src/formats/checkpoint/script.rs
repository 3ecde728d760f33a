//! The options of a TorchScript module, which are constants in its source. That is searched as text, and never run.

use crate::state_dict::Recorded;

/// The operators that run a stack. Their arguments are `(input, hx, weights, has_biases, layers, dropout, train,
/// bidirectional, batch_first)`. For a packed sequence, `batch_sizes` comes second and there is no `batch_first`.
const OPERATORS: [&str; 4] = ["torch.lstm(", "torch.gru(", "torch.rnn_tanh(", "torch.rnn_relu("];

/// Scripting declares each option, as in `batch_first : Final[bool] = True`. Tracing leaves only the calls.
pub(super) fn recorded(source: &str, class: &str) -> Recorded {
    let heading = format!("class {class}(");
    let lines = source.lines().skip_while(|line| !line.starts_with(&heading)).skip(1);
    let body = Vec::from_iter(lines.take_while(|line| !line.starts_with("class ")));
    let constant = |name: &str| {
        let value = body.iter().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" : Final["))?;
        Some(value.split_once(" = ")?.1.trim_matches('"'))
    };
    let calls = |function: &str| body.iter().any(|line| line.contains(function));

    let relu = match constant("mode").or(constant("nonlinearity")) {
        Some(name) => Some(matches!(name, "RNN_RELU" | "relu")),
        // A traced cell is spelled out.
        None => [["torch.rnn_relu", "torch.rnn_tanh"], ["torch.relu", "torch.tanh"]]
            .into_iter()
            .find_map(|[relu, tanh]| (calls(relu) != calls(tanh)).then(|| calls(relu))),
    };
    let batch_first = constant("batch_first").or_else(|| body.iter().find_map(|line| layout_argument(line)));
    Recorded { relu, batch_first: batch_first.map(|flag| flag == "True"), has_attention: false }
}

/// The `batch_first` of a call of one of the [`OPERATORS`]. Earlier arguments may be any expression.
fn layout_argument(line: &str) -> Option<&str> {
    let is_flag = |text: &str| matches!(text, "True" | "False");
    let call = line.trim_end().strip_suffix(')').filter(|_| OPERATORS.iter().any(|name| line.contains(name)))?;
    let from_last = Vec::from_iter(call.rsplit(", ").take(3));
    // In the packed form, the third from the end is the dropout.
    matches!(from_last[..], [last, _, train] if is_flag(last) && is_flag(train)).then(|| from_last[0])
}
