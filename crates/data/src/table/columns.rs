//! Which columns of a table the model is given, and which only label its rows.

use anyhow::{Result, bail, ensure};

use super::Options;
use super::field::TIMES;
use super::layout::TableLayout;
use super::survey::Survey;

pub(super) struct Roles {
    /// In the order in which the model takes them.
    pub(super) features: Vec<usize>,
    pub(super) labels: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum ColumnKind {
    Numbers,
    /// Numbers that count or time the rows. They are a feature only if the model needs them.
    Time,
    /// Dates, text, or pandas' index.
    Label,
    /// It has no value.
    Blank,
}

impl Roles {
    pub(super) fn assign(layout: &TableLayout, survey: &Survey, options: &Options) -> Result<Self> {
        let kinds = Vec::from_iter((0..survey.columns.len()).map(|column| kind(layout, survey, column)));
        let of =
            |wanted: &[ColumnKind]| Vec::from_iter((0..kinds.len()).filter(|&column| wanted.contains(&kinds[column])));
        let (numeric, untimed) = (of(&[ColumnKind::Numbers, ColumnKind::Time]), of(&[ColumnKind::Numbers]));
        let features = match options.features {
            _ if !options.columns.is_empty() => {
                options.columns.iter().map(|name| find(layout, kinds.len(), name)).collect::<Result<_>>()?
            }
            Some(expected) if untimed.len() == expected => untimed,
            _ => numeric,
        };
        let is_short = options.columns.is_empty() && options.features.is_some_and(|expected| features.len() < expected);
        if let Some(&column) =
            of(&[ColumnKind::Blank]).iter().find(|&&column| is_short && layout.names(column).count() > 0)
        {
            bail!("{} has no values; fill it in, or pick the features with --columns", layout.describe(column));
        }
        ensure!(
            !features.is_empty(),
            "expected a column of numbers, found only dates, text and indices; pick one with --columns"
        );
        let mut is_label =
            Vec::from_iter(kinds.iter().map(|kind| matches!(kind, ColumnKind::Label | ColumnKind::Time)));
        features.iter().for_each(|&column| is_label[column] = false);
        Ok(Self { features, labels: (0..kinds.len()).filter(|&column| is_label[column]).collect() })
    }
}

fn kind(layout: &TableLayout, survey: &Survey, index: usize) -> ColumnKind {
    let (column, name) = (&survey.columns[index], layout.names(index).last().unwrap_or_default().to_lowercase());
    // `T (degC)`, `NO2` and `time_on_site` are measurements. A clock runs one way, and only a calendar starts again.
    let first_word = name.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty()).unwrap_or_default();
    let is_named_as_time = TIMES.contains(&first_word) && (first_word.len() > 2 || first_word.len() + 1 >= name.len());
    let is_calendar = matches!(&name[..], "year" | "month" | "day" | "hour" | "id");
    let is_time = is_calendar || is_named_as_time && column.is_monotonic();
    let is_unnamed = !layout.headers.is_empty() && (0..=index).all(|column| layout.names(column).next().is_none());
    match column.numbers + column.quantities {
        0 if column.texts == 0 => ColumnKind::Blank,
        _ if is_unnamed || name.starts_with("unnamed: 0") => ColumnKind::Label,
        _ if matches!(&name[..], "index" | "level_0") && column.naturals == survey.rows => ColumnKind::Label,
        _ if is_named_as_time && (column.compact_dates == survey.rows || column.numbers == 0) => ColumnKind::Label,
        // Numbers that cannot be read are still meant as numbers, and get an error.
        values if values == 0 || values < column.texts => ColumnKind::Label,
        _ if is_time || index == 0 && layout.headers.is_empty() && column.places == survey.rows && survey.rows > 2 => {
            ColumnKind::Time
        }
        _ => ColumnKind::Numbers,
    }
}

/// The column of this name, in any case if that leaves no doubt, or else at this place from 1.
fn find(layout: &TableLayout, count: usize, name: &str) -> Result<usize> {
    let name = name.trim();
    let tests: [&dyn Fn(String) -> bool; 2] = [&|own| own == name, &|own| own.to_lowercase() == name.to_lowercase()];
    for test in tests {
        match Vec::from_iter((0..count).filter(|&column| layout.names(column).any(test)))[..] {
            [] => {}
            [column] => return Ok(column),
            [first, second, ..] => {
                bail!(
                    "--columns: both column {} and column {} are `{name}`; give the number of one",
                    first + 1,
                    second + 1
                )
            }
        }
    }
    // If columns are named by numbers, a number is a name.
    let has_places = !(0..count).any(|column| layout.names(column).any(|own| own.parse::<usize>().is_ok()));
    if let Some(place) = name.parse::<usize>().ok().filter(|place| has_places && (1..=count).contains(place)) {
        return Ok(place - 1);
    }
    let names =
        (0..count).filter_map(|column| layout.names(column).next()).take(40).map(|name| format!("`{name:.40}`"));
    let choices = Vec::from_iter(names.chain(has_places.then(|| format!("a number from 1 to {count}"))));
    bail!("--columns: expected {}, found `{name}`", choices.join(" or "))
}
