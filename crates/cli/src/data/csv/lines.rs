//! Numbered lines of text, whatever the encoding and line ending.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Room for a row of a million values; keeps a file without line ends from being read whole.
const MAX_LINE_BYTES: usize = 32 << 20;

/// The lines of a file, with the numbers that an editor would show for them.
pub struct Lines {
    text: Box<dyn BufRead>,
    line: String,
    number: usize,
    after_carriage_return: bool,
}

impl Lines {
    /// Starts at the top of `file`. A byte-order mark selects UTF-16, and is dropped.
    pub fn new(file: &File) -> Result<Self> {
        let mut file = file.try_clone()?;
        file.rewind()?;
        let text = Box::new(BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file)));
        Ok(Self { text, line: String::new(), number: 0, after_carriage_return: false })
    }

    /// The next line and its number. A line ends with LF, CRLF or CR.
    pub fn next(&mut self) -> Result<Option<(usize, &str)>> {
        let mut bytes = std::mem::take(&mut self.line).into_bytes();
        bytes.clear();
        if self.after_carriage_return && self.text.fill_buf()?.starts_with(b"\n") {
            self.text.consume(1);
        }
        self.number += 1;
        loop {
            let buffer = self.text.fill_buf()?;
            if buffer.is_empty() && bytes.is_empty() {
                return Ok(None);
            }
            let length = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(buffer.len());
            let (ending, at_end) = (buffer.get(length).copied(), buffer.is_empty());
            bytes.extend_from_slice(&buffer[..length]);
            self.text.consume(length + usize::from(ending.is_some()));
            self.after_carriage_return = ending == Some(b'\r');
            ensure!(bytes.len() <= MAX_LINE_BYTES, "line {}: expected under 32 MiB, found more", self.number);
            if ending.is_some() || at_end {
                break;
            }
        }
        ensure!(
            !bytes.contains(&0),
            "line {}: expected text, found a zero byte; save the file as CSV in UTF-8",
            self.number
        );
        // Older encodings can differ from UTF-8 only in headings, which are not used.
        self.line = String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        Ok(Some(self.current()))
    }

    /// The line that `next` last returned.
    pub fn current(&self) -> (usize, &str) {
        (self.number, &self.line)
    }
}
