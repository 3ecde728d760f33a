//! A WebAssembly module that plays one model. `recurra.mjs` is its JavaScript side.
//!
//! The module owns every buffer and lends JavaScript their addresses, so it never follows a pointer of the caller's.

#![cfg(target_family = "wasm")]
#![expect(unsafe_code, reason = "exports have fixed names, which no other symbol in the module has")]

use std::cell::RefCell;
use std::ptr::NonNull;

use recurra_model::{Array, LoadOptions, Model, ModelStream, SequencePort, Session};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[allow(clippy::large_enum_variant, reason = "there is only one")]
enum Player {
    Stream(ModelStream),
    /// It takes each block as a whole sequence of this many rows.
    Whole(Session, SequencePort, usize),
}

#[derive(Default)]
struct Module {
    /// The model's file, and later the text of the last error.
    bytes: Vec<u8>,
    player: Option<Player>,
    input: Vec<f32>,
    output: Vec<f32>,
}

thread_local!(static MODULE: RefCell<Module> = RefCell::default());

impl Module {
    fn open(&mut self, rows: usize, whole: bool) -> Result<usize> {
        let model = Model::from_bytes(&std::mem::take(&mut self.bytes), &LoadOptions::new())?;
        self.player = Some(match whole {
            true => Player::Whole(model.session(1), model.sequence().ok_or("the model has no one sequence")?, rows),
            false => Player::Stream(model.stream(rows)?),
        });
        Ok(0)
    }

    fn process(&mut self) -> Result<usize> {
        match self.player.as_mut().ok_or("no model is open")? {
            Player::Stream(stream) => {
                let len = (self.input.len() / stream.input_size()).saturating_mul(stream.output_size());
                resize(&mut self.output, len).ok_or("the output does not fit in memory")?;
                stream.process(&self.input, &mut self.output)?;
            }
            Player::Whole(session, port, rows) => {
                let width = port.input_size().ok_or("the model does not declare the size of a step")?;
                let (len, step) = (self.input.len(), rows.saturating_mul(width));
                if step == 0 || len % step != 0 {
                    return Err(format!("expected whole steps of {rows} x {width} values, found {len}").into());
                }
                let input = Array::from_f32([len / step, *rows, width], std::mem::take(&mut self.input))?;
                let input = port.arrange_input(input)?;
                let output = port.arrange_output(&session.run(&[(port.input_name(), &input)])?[0].1)?;
                output.as_f32().ok_or("the model gives integers")?.clone_into(&mut self.output);
            }
        }
        Ok(self.output.len())
    }
}

/// The address of `buffer` once it has `len` values, if there is room for them.
fn resize<T: Clone + Default>(buffer: &mut Vec<T>, len: usize) -> Option<NonNull<T>> {
    buffer.try_reserve(len.saturating_sub(buffer.len())).ok()?;
    buffer.resize(len, T::default());
    NonNull::new(buffer.as_mut_ptr())
}

/// The count that `action` returns. An error leaves its text in the bytes, and gives the complement of its length.
fn report(action: impl FnOnce(&mut Module) -> Result<usize>) -> isize {
    MODULE
        .with_borrow_mut(|module| {
            action(module).unwrap_or_else(|error| {
                module.bytes = error.to_string().into_bytes();
                !module.bytes.len()
            })
        })
        .cast_signed()
}

/// Sizes the buffer for a file or for an error's text, and gives its address or null.
#[unsafe(no_mangle)]
pub extern "C" fn bytes(len: usize) -> Option<NonNull<u8>> {
    MODULE.with_borrow_mut(|module| resize(&mut module.bytes, len))
}

/// Loads the file in the bytes, for `rows` independent sequences. If `whole` is not 0, no state is carried.
#[unsafe(no_mangle)]
pub extern "C" fn open(rows: usize, whole: u32) -> isize {
    report(|module| module.open(rows, whole != 0))
}

/// Sizes the buffer for a block of `[steps, rows, features]`, and gives its address or null.
#[unsafe(no_mangle)]
pub extern "C" fn input(len: usize) -> Option<NonNull<f32>> {
    MODULE.with_borrow_mut(|module| resize(&mut module.input, len))
}

/// Runs the block, and gives the length of its output.
#[unsafe(no_mangle)]
pub extern "C" fn process() -> isize {
    report(Module::process)
}

/// The address of the last block's output.
#[unsafe(no_mangle)]
pub extern "C" fn output() -> *const f32 {
    MODULE.with_borrow(|module| module.output.as_ptr())
}
