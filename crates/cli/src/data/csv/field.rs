//! Splitting a line into fields, and reading the number in one.

use std::borrow::Cow;

/// The fields of `line`, without their quotes and spaces. A space as `delimiter` stands for any run of blanks.
pub fn split(line: &str, delimiter: char) -> impl Iterator<Item = &str> {
    let blanks = delimiter == ' ';
    let mut quoted = false;
    // Spreadsheets pad short rows with empty fields.
    line.trim_end_matches(|c: char| c == delimiter || c.is_whitespace())
        .split(move |c| {
            quoted ^= c == '"';
            !quoted && (c == delimiter || (blanks && c == '\t'))
        })
        .filter(move |field| !(blanks && field.is_empty()))
        .map(|field| {
            let field = field.trim();
            field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(field, str::trim)
        })
}

/// Whether `line` holds nothing but empty fields.
pub fn is_blank(line: &str) -> bool {
    line.chars().all(|c| c.is_whitespace() || matches!(c, ',' | ';' | '|' | '"'))
}

/// The number in `field`, with a point or a comma as its decimal mark.
pub fn number(field: &str) -> Option<f32> {
    let plain = if field.contains([',', '−']) {
        Cow::Owned(field.replace(',', ".").replace('−', "-"))
    } else {
        Cow::Borrowed(field)
    };
    // A number too large for f32 would otherwise pass as infinity.
    plain.parse().ok().filter(|value: &f32| value.is_finite() || !field.contains(|c: char| c.is_ascii_digit()))
}

/// Whether `field` begins as a number does, or marks a missing one. A row that starts so is data, if faulty.
pub fn resembles_number(field: &str) -> bool {
    const MISSING: [&str; 11] = ["", "-", "?", "na", "n/a", "<na>", "null", "none", "missing", "#n/a", "#name?"];
    let spreadsheet_error = field.starts_with('#') && field.ends_with(['!', '#']) && field.len() > 3;
    field.trim_start_matches(['+', '-', '−', '.', ',', '\'', '"', '(', '[']).starts_with(|c: char| c.is_ascii_digit())
        || number(field).is_some()
        || spreadsheet_error && !field.contains(' ')
        || MISSING.iter().any(|word| field.eq_ignore_ascii_case(word))
}

/// Whether the `mark` in `field` could as well separate thousands, as in `1,234`.
pub fn could_group_thousands(field: &str, mark: char) -> bool {
    unsigned(field).split_once(mark).is_some_and(|(head, tail)| {
        all_digits(head) && head.len() <= 3 && !head.starts_with('0') && all_digits(tail) && tail.len() == 3
    })
}

/// Whether `line` reads as one number with a decimal comma, or as an integer.
pub fn could_be_one_number(line: &str) -> bool {
    !line.contains(['.', '"']) && !line.trim().ends_with(',') && number(line.trim()).is_some()
}

/// Whether `line` holds a comma that nobody would write between two numbers, as in `1,05` and `-0,5`.
pub fn must_be_one_number(line: &str) -> bool {
    line.trim().split_once(',').is_some_and(|(head, tail)| {
        head == "-0" || (tail.len() > 1 && tail.starts_with('0') && tail.as_bytes()[1].is_ascii_digit())
    })
}

fn unsigned(field: &str) -> &str {
    field.trim_start_matches(['+', '-', '−'])
}

fn all_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
