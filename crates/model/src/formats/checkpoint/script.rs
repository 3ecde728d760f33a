//! What the source of a TorchScript module tells: its options, and whether it only calls the stack that it holds.
//! The source is searched as text, and never run.

use std::collections::{HashMap, HashSet};

use crate::formats::state_dict::Recorded;

/// The operators that run a stack. Their arguments are `(input, hx, weights, has_biases, layers, dropout, train,
/// bidirectional, batch_first)`. For a packed sequence, `batch_sizes` comes second and there is no `batch_first`.
const OPERATORS: [&str; 6] = [
    "torch.lstm(",
    "torch.gru(",
    "torch.rnn_tanh(",
    "torch.rnn_relu(",
    "torch.quantized_lstm(",
    "torch.quantized_gru(",
];

/// The lines that define `class`.
pub(super) fn class_body(source: &str, class: &str) -> Vec<String> {
    let heading = format!("class {class}(");
    let lines = source.lines().skip_while(|line| !line.starts_with(&heading)).skip(1);
    lines.take_while(|line| !line.starts_with("class ")).map(str::to_owned).collect()
}

/// Scripting declares each option, as in `batch_first : Final[bool] = True`. Tracing leaves only the calls.
pub(super) fn recorded(body: &[String]) -> Recorded {
    let constant = |name: &str| {
        let value = body.iter().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" : Final["))?;
        Some(value.split_once(" = ")?.1.trim_matches('"'))
    };
    let calls = |function: &str| body.iter().any(|line| line.contains(function));

    let relu = match constant("mode").or(constant("nonlinearity")) {
        Some(name) => Some(matches!(name, "RNN_RELU" | "relu")),
        // A traced cell is spelled out.
        None => [
            ["torch.rnn_relu", "torch.rnn_tanh"],
            ["quantized_rnn_relu", "quantized_rnn_tanh"],
            ["torch.relu", "torch.tanh"],
        ]
        .into_iter()
        .find_map(|[relu, tanh]| (calls(relu) != calls(tanh)).then(|| calls(relu))),
    };
    let batch_first = constant("batch_first").or_else(|| body.iter().find_map(|line| layout_argument(line)));
    Recorded { relu, batch_first: batch_first.map(|flag| flag == "True"), has_attention: false }
}

fn runs_stack(line: &str) -> bool {
    OPERATORS.iter().any(|operator| line.contains(operator))
}

/// The `batch_first` of a call of one of the [`OPERATORS`]. Earlier arguments may be any expression.
fn layout_argument(line: &str) -> Option<&str> {
    let is_flag = |text: &str| matches!(text, "True" | "False");
    let call = line.trim_end().strip_suffix(')').filter(|_| runs_stack(line))?;
    let from_last = Vec::from_iter(call.rsplit(", ").take(3));
    // In the packed form, the third from the end is the dropout.
    matches!(from_last[..], [last, _, train] if is_flag(last) && is_flag(train)).then(|| from_last[0])
}

/// Whether a module has hooks. Scripting lists them, and tracing writes their arithmetic around a stack's operator.
pub(super) fn is_hooked(body: &[String]) -> bool {
    const HARMLESS: [&str; 2] = ["squeeze(", "unsqueeze("];
    let is_operator = |call: &str| OPERATORS.iter().any(|name| call.starts_with(&name["torch.".len()..]));
    let calls = |line| str::split(line, "torch.").skip(1);
    let words = |text| str::split(text, |letter: char| !letter.is_alphanumeric() && letter != '_');
    let is_traced_stack = method(body, "forward").any(runs_stack);

    // The input and all that is computed from its values.
    let mut flowing = HashSet::<&str>::from_iter(method(body, "forward").nth(1).and_then(|line| words(line).next()));
    for line in method(body, "forward").skip(2).filter(|line| is_traced_stack && !line.contains("torch.size(")) {
        if words(line).any(|word| flowing.contains(word)) {
            if calls(line).any(|call| !is_operator(call) && !HARMLESS.iter().any(|name| call.starts_with(name))) {
                return true;
            }
            flowing.extend(line.split_once(" = ").into_iter().flat_map(|(targets, _)| names(targets)));
        }
    }
    body.iter().any(|line| line.contains("__forward_hooks__") || line.contains("__forward_pre_hooks__"))
}

/// What a variable of a wrapper holds. A tuple is the list of its parts.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    Input,
    Stack,
    Output,
    State,
}

/// Whether `wrapper` gives its input to `stack`, which is its `attribute`, and returns the output as it is.
/// A statement of any other kind means that it does not.
pub(super) fn only_calls(wrapper: &[String], attribute: &str, stack: &[String]) -> bool {
    returned(wrapper, attribute, stack).is_some_and(|parts| parts.first() == Some(&Held::Output))
}

fn returned(wrapper: &[String], attribute: &str, stack: &[String]) -> Option<Vec<Held>> {
    // The signature has a line for `self` and one for each argument.
    let mut lines = method(wrapper, "forward");
    let this = lines.next()?.strip_prefix("def forward(")?.split_once(':')?.0;
    let input = lines.next()?.split_once(": Tensor) ->")?.0;
    let mut known = HashMap::from([(input.to_owned(), vec![Held::Input])]);
    known.insert(format!("{this}.{attribute}"), vec![Held::Stack]);
    for line in lines {
        if let Some(result) = line.strip_prefix("return ") {
            let tuple = || names(result).map(|name| known.get(name).cloned()).collect::<Option<Vec<_>>>();
            return evaluate(result, &known, stack).or_else(|| Some(tuple()?.concat()));
        }
        let (targets, expression) = line.split_once(" = ")?;
        let value = evaluate(expression, &known, stack)?;
        if targets.ends_with(',') {
            let parts = value.into_iter().chain(std::iter::repeat(Held::State));
            known.extend(names(targets).zip(parts).map(|(name, part)| (name.to_owned(), vec![part])));
        } else {
            known.insert(targets.to_owned(), value);
        }
    }
    None
}

/// A variable, a call of the stack as in `(rnn).forward__0(x, None, )`, or the first part of either as in `(y)[0]`.
fn evaluate(expression: &str, known: &HashMap<String, Vec<Held>>, stack: &[String]) -> Option<Vec<Held>> {
    let tuple = expression.strip_prefix('(').and_then(|rest| rest.strip_suffix(")[0]"));
    let inner = tuple.unwrap_or(expression);
    let mut value = match inner.strip_prefix('(').and_then(|call| call.split_once(").")) {
        Some((module, call)) => {
            let (name, arguments) = call.split_once('(')?;
            let input = arguments.strip_suffix(", None, )").or(arguments.strip_suffix(", )"))?;
            let is_stack_on_input = known.get(module)? == &[Held::Stack] && known.get(input)? == &[Held::Input];
            results(stack, name).filter(|_| is_stack_on_input)?
        }
        None => known.get(inner)?.clone(),
    };
    if tuple.is_some() {
        value.truncate(1);
    }
    Some(value)
}

/// What a stack's method returns. A trace keeps only the results that its caller uses, and in any order.
fn results(stack: &[String], name: &str) -> Option<Vec<Held>> {
    if matches!(name, "forward__0" | "forward_tensor") {
        return Some(vec![Held::Output, Held::State]);
    }
    let call = method(stack, name).find(|line| runs_stack(line))?;
    let (output, returned) = (names(call).next()?, method(stack, name).last()?.strip_prefix("return ")?);
    Some(names(returned).map(|name| if name == output { Held::Output } else { Held::State }).collect())
}

fn method<'a>(body: &'a [String], name: &str) -> impl Iterator<Item = &'a str> {
    let heading = format!("  def {name}(");
    let lines = body.iter().skip_while(move |line| !line.starts_with(&heading)).enumerate();
    lines.take_while(|(index, line)| *index == 0 || line.starts_with("    ")).map(|(_, line)| line.trim())
}

/// The items of a tuple, however it is nested.
fn names(tuple: &str) -> impl Iterator<Item = &str> {
    tuple.split(['(', ')', ',', ' ']).filter(|name| !name.is_empty())
}
