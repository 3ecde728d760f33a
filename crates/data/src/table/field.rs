//! What one field of a table is: a number, a missing or a faulty one, or text.

use std::borrow::Cow;

/// The usual names of a column that says when a row is, or which.
pub(super) const TIMES: [&str; 17] = [
    "date",
    "datetime",
    "day",
    "ds",
    "epoch",
    "hour",
    "id",
    "idx",
    "index",
    "month",
    "no",
    "period",
    "step",
    "t",
    "time",
    "timestamp",
    "year",
];

/// The number in `field`, with a point or a comma as its decimal mark.
pub(super) fn number(field: &str) -> Option<f32> {
    let plain = if field.contains([',', '−']) {
        Cow::Owned(field.replace(',', ".").replace('−', "-"))
    } else {
        Cow::Borrowed(field)
    };
    // A number too large for f32 would otherwise pass as infinity.
    plain.parse().ok().filter(|value: &f32| value.is_finite() || !field.contains(|c: char| c.is_ascii_digit()))
}

/// 1 for true, and 0 for false.
pub(super) fn flag(field: &str) -> Option<f32> {
    [("false", 0.0), ("true", 1.0)]
        .into_iter()
        .find(|(word, _)| field.eq_ignore_ascii_case(word))
        .map(|(_, value)| value)
}

/// Whether `field` is empty, or is what a program writes for a value that it lacks.
pub(super) fn is_missing(field: &str) -> bool {
    const MARKS: [&str; 10] = ["", "-", "--", "–", "—", ".", "..", "...", ":", "?"];
    const WORDS: [&str; 12] =
        ["na", "n/a", "n.a.", "<na>", "nat", "nd", "n.d.", "null", "none", "missing", "#n/a", "#name?"];
    let is_spreadsheet_error = field.starts_with('#') && field.ends_with(['!', '#']) && field.len() > 3;
    is_spreadsheet_error && !field.contains(' ')
        || MARKS.iter().chain(&WORDS).any(|word| field.eq_ignore_ascii_case(word))
}

/// Whether `field` is a number that cannot be read: with a currency, a unit or grouped digits, or too large.
pub(super) fn is_quantity(field: &str) -> bool {
    let is_dress = |c: char| !c.is_alphanumeric() && c != '#';
    let bare = field.trim_start_matches(is_dress).trim_end_matches(|c: char| !c.is_ascii_digit());
    let mut groups = bare.split([',', '.', '\'', '’', ' ', '_', '\u{a0}', '\u{202f}']);
    // The last group may be the fraction, so only those before it must be thousands.
    let ends = [groups.next(), groups.next_back()];
    let is_grouped =
        ends.into_iter().flatten().all(all_digits) && groups.all(|group| all_digits(group) && group.len() == 3);
    let is_date = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
        .iter()
        .any(|month| field.to_ascii_lowercase().contains(month));
    !is_date
        && (is_grouped
            || bare.starts_with(|c: char| c.is_ascii_digit()) && bare.replace(',', ".").parse::<f64>().is_ok())
}

/// Whether `field` is text that begins as no number or date does.
pub(super) fn is_word(field: &str) -> bool {
    !is_missing(field)
        && number(field).is_none()
        && !is_quantity(field)
        && !field.starts_with(|c: char| c.is_ascii_digit())
}

/// Whether `field` could name a column, as `5 Minutes` does and `5x` or a date does not.
pub(super) fn is_name(field: &str) -> bool {
    let longest_word = field.split(|c: char| !c.is_alphabetic()).map(|word| word.chars().count()).max();
    is_word(field) || longest_word >= Some(3) && !is_missing(field) && number(field).is_none()
}

/// Whether a row that begins with `field` is a comment.
pub(super) fn is_comment(field: &str) -> bool {
    field.strip_prefix('#').is_some_and(|rest| !is_missing(field) && !all_digits(rest))
}

/// Whether `field` is a date without separators, such as 20240131.
pub(super) fn is_compact_date(field: &str) -> bool {
    let part = |range: std::ops::Range<usize>| field.get(range).and_then(|digits| digits.parse::<u32>().ok());
    matches!((part(0..4), part(4..6), part(6..8)), (Some(1800..2200), Some(1..=12), Some(1..=31))) && all_digits(field)
}

/// Whether the `mark` in `field` could as well separate thousands, as in `1,234`.
pub(super) fn could_group_thousands(field: &str, mark: char) -> bool {
    field.trim_start_matches(['+', '-', '−']).split_once(mark).is_some_and(|(head, tail)| {
        all_digits(head) && head.len() <= 3 && !head.starts_with('0') && all_digits(tail) && tail.len() == 3
    })
}

/// Whether nobody would write these as two numbers, as with the halves of `1,05` and `-0,5`.
pub(super) fn must_be_one_number(whole: &str, fraction: &str) -> bool {
    whole == "-0" || matches!(fraction.as_bytes(), [b'0', b'0'..=b'9', ..])
}

pub(super) fn all_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether two labels have a digit, and are written alike, as `1/9/24` and `1/10/24` are.
pub(super) fn have_one_form(first: &str, second: &str) -> bool {
    let form = |text: &str| {
        let class = |c: char| {
            if c.is_ascii_digit() {
                '0'
            } else if c.is_alphabetic() {
                'a'
            } else {
                c
            }
        };
        let mut classes = Vec::from_iter(text.chars().map(class));
        classes.dedup();
        classes
    };
    form(first).contains(&'0') && form(first) == form(second)
}

/// Whether `field` holds a number and a word with a comma between them, as `1.5,A` does.
pub(super) fn spans_a_comma(field: &str) -> bool {
    let parts = || field.split(',').map(str::trim);
    parts().any(|part| part.contains('.') && number(part).is_some()) && parts().any(is_word)
}
