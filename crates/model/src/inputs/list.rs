//! The arrays that a caller gives to a run.

use crate::{Array, ArrayView};

/// The caller's own list, as one of views could not be made from arrays without allocating.
#[derive(Clone, Copy)]
pub(crate) enum InputList<'a> {
    Arrays(&'a [(&'a str, &'a Array)]),
    Views(&'a [(&'a str, ArrayView<'a>)]),
}

impl<'a> InputList<'a> {
    pub(super) fn get(self, name: &str) -> Option<ArrayView<'a>> {
        match self {
            Self::Arrays(list) => list.iter().find(|(given, _)| *given == name).map(|(_, array)| array.view()),
            Self::Views(list) => list.iter().find(|(given, _)| *given == name).map(|&(_, view)| view),
        }
    }

    pub(crate) fn names(self) -> impl Iterator<Item = &'a str> {
        (0..).map_while(move |index| match self {
            Self::Arrays(list) => Some(list.get(index)?.0),
            Self::Views(list) => Some(list.get(index)?.0),
        })
    }
}
