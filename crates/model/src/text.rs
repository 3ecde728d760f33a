//! Text from files, made safe to show.

use std::fmt::{self, Display, Write};

/// Displays text with its control characters and changes of writing direction spelled out, in a form that JSON reads
/// too.
///
/// Errors, warnings and descriptions are like this already. The names of ports and layers are as their file has them.
///
/// ```
/// assert_eq!(recurra_model::Printable("\x1b[2Jé").to_string(), "\\u001b[2Jé");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                write!(f, "\\u{:04x}", u32::from(c))
            } else {
                f.write_char(c)
            }
        })
    }
}
