//! A WebAssembly module that plays one model. `recurra.mjs` is its JavaScript side.
//!
//! The module owns every buffer and lends JavaScript their addresses, so it never follows a pointer of the caller's.

#![cfg(target_family = "wasm")]
#![expect(unsafe_code, reason = "exports have fixed names, which no other symbol in the module has")]

use std::cell::RefCell;

use recurra_model::{Array, Error, LoadOptions, Model, ModelStream, SequencePort, Session};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

enum Player {
    Stream(ModelStream),
    /// For a model that looks ahead, which takes each block as a whole sequence of this many rows.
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
    fn open(&mut self, rows: usize) -> Result<usize> {
        let model = Model::from_bytes(&std::mem::take(&mut self.bytes), &LoadOptions::new())?;
        self.player = Some(match (model.stream(rows), model.sequence()) {
            (Err(Error::Unsupported { .. }), Some(port)) => Player::Whole(model.session(1), port, rows),
            (stream, _) => Player::Stream(stream?),
        });
        Ok(0)
    }

    fn process(&mut self) -> Result<usize> {
        match self.player.as_mut().ok_or("no model is open")? {
            Player::Stream(stream) => {
                self.output.resize(self.input.len() / stream.input_size() * stream.output_size(), 0.0);
                stream.process(&self.input, &mut self.output)?;
            }
            Player::Whole(session, port, rows) => {
                let width = port.input_size().ok_or("the model does not declare the size of a step")?;
                let shape = [self.input.len() / (*rows * width).max(1), *rows, width];
                let input = port.arrange_input(Array::from_f32(shape, self.input.clone())?)?;
                let output = port.arrange_output(&session.run(&[(port.input_name(), &input)])?[0].1)?;
                output.as_f32().ok_or("the model gives integers")?.clone_into(&mut self.output);
            }
        }
        Ok(self.output.len())
    }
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

/// Sizes the buffer for a file or for an error's text, and gives its address.
#[unsafe(no_mangle)]
pub extern "C" fn bytes(len: usize) -> *mut u8 {
    MODULE.with_borrow_mut(|module| {
        module.bytes.resize(len, 0);
        module.bytes.as_mut_ptr()
    })
}

/// Loads the file in the bytes, for `rows` independent sequences.
#[unsafe(no_mangle)]
pub extern "C" fn open(rows: usize) -> isize {
    report(|module| module.open(rows))
}

/// Sizes the buffer for a block of `[steps, rows, features]`, and gives its address.
#[unsafe(no_mangle)]
pub extern "C" fn input(len: usize) -> *mut f32 {
    MODULE.with_borrow_mut(|module| {
        module.input.resize(len, 0.0);
        module.input.as_mut_ptr()
    })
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
