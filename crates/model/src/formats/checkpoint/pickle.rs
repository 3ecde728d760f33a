//! Python's pickles, read as inert data.
//!
//! A pickle is a program that builds objects by calling what it names. Here a call only becomes an [`Object::Call`],
//! which records its function and arguments. Nothing is looked up or run, so an unknown class is no obstacle.

use std::collections::HashMap;

use crate::limits::Allowance;
use crate::{Error, Result};

/// An object's place in its [`Pickle`]. Objects may be shared, and may hold themselves.
pub(super) type Ref = usize;

pub(super) enum Object<'a> {
    /// `None`, bytes, or an integer of over 64 bits.
    Opaque,
    /// Also a boolean.
    Int(i64),
    Float(f64),
    Text(&'a str),
    /// A class or a function: its module and its name.
    Global(&'a str, &'a str),
    /// A list, a tuple or a set.
    List(Vec<Ref>),
    /// Keys and values, in turn.
    Dict(Vec<Ref>),
    /// Something that is stored outside the pickle, by its identifier.
    Persistent(Ref),
    Call(Box<PickledObject>),
}

/// The result of a call, with all that was put into it afterwards.
#[derive(Default)]
pub(super) struct PickledObject {
    pub(super) function: Ref,
    pub(super) arguments: Ref,
    pub(super) items: Vec<Ref>,
    /// Keys and values, in turn.
    pub(super) entries: Vec<Ref>,
    pub(super) state: Option<Ref>,
}

pub(super) struct Pickle<'a> {
    pub(super) objects: Vec<Object<'a>>,
    pub(super) root: Ref,
}

impl<'a> Pickle<'a> {
    /// Takes one pickle from the start of `bytes`.
    pub(super) fn read(bytes: &mut &'a [u8], allowance: &Allowance) -> Result<Self> {
        let mut machine =
            Machine { bytes, objects: Vec::new(), stack: Vec::new(), marks: Vec::new(), memo: HashMap::new() };
        loop {
            let [opcode] = machine.array().ok_or_else(|| super::damaged("its pickle is cut off"))?;
            let wrong = || -> Error {
                super::damaged(format_args!("its pickle is cut off or wrong at an opcode {opcode:#04x}"))
            };
            if opcode == b'.' {
                *bytes = machine.bytes;
                return Ok(Self { root: machine.stack.pop().ok_or_else(wrong)?, objects: machine.objects });
            }
            allowance.spend_on::<Object>("the checkpoint's pickle", 1)?;
            machine.step(opcode).ok_or_else(wrong)?;
        }
    }

    pub(super) fn text(&self, object: Ref) -> Option<&'a str> {
        if let Object::Text(text) = self.objects[object] { Some(text) } else { None }
    }

    pub(super) fn size(&self, object: Ref) -> Option<usize> {
        if let Object::Int(value) = self.objects[object] { value.try_into().ok() } else { None }
    }

    pub(super) fn global(&self, object: Ref) -> Option<(&'a str, &'a str)> {
        if let Object::Global(module, name) = self.objects[object] { Some((module, name)) } else { None }
    }

    /// The items of a list, and none of anything else.
    pub(super) fn list(&self, object: Ref) -> &[Ref] {
        if let Object::List(items) = &self.objects[object] { items } else { &[] }
    }

    /// The keys and values of any kind of dictionary.
    pub(super) fn entries(&self, object: Ref) -> &[[Ref; 2]] {
        match &self.objects[object] {
            Object::Dict(entries) => entries.as_chunks().0,
            Object::Call(call) => call.entries.as_chunks().0,
            _ => &[],
        }
    }

    pub(super) fn get(&self, dictionary: Ref, key: &str) -> Option<Ref> {
        self.entries(dictionary).iter().find(|&&[own, _]| self.text(own) == Some(key)).map(|&[_, value]| value)
    }
}

/// Its methods give `None` where the bytes or the stack lack what an opcode needs.
struct Machine<'a> {
    bytes: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Ref>,
    marks: Vec<usize>,
    memo: HashMap<u64, Ref>,
}

impl<'a> Machine<'a> {
    /// The opcodes are those that protocols 2 to 5 write, as Python's `pickletools` lists them.
    fn step(&mut self, opcode: u8) -> Option<()> {
        let object = match opcode {
            // The protocol, and the length of a frame.
            0x80 => return self.number(1).map(drop),
            0x95 => return self.number(8).map(drop),

            b'N' => Object::Opaque,
            b'G' => Object::Float(f64::from_be_bytes(self.array()?)),
            0x88 | 0x89 => Object::Int((opcode == 0x88).into()),
            b'K' => Object::Int(self.number(1)?.cast_signed()),
            b'M' => Object::Int(self.number(2)?.cast_signed()),
            b'J' => Object::Int(i32::from_le_bytes(self.array()?).into()),
            b'I' => self.line()?.parse().map_or(Object::Opaque, Object::Int),
            0x8a => long(self.counted(1)?),
            0x8b => long(self.counted(4)?),
            b'U' | 0x8c => text(self.counted(1)?),
            b'T' | b'X' => text(self.counted(4)?),
            0x8d => text(self.counted(8)?),
            b'C' => self.counted(1).map(|_| Object::Opaque)?,
            b'B' => self.counted(4).map(|_| Object::Opaque)?,
            0x8e | 0x96 => self.counted(8).map(|_| Object::Opaque)?,

            b')' | b']' | 0x8f => Object::List(Vec::new()),
            b't' | b'l' | 0x91 => Object::List(self.pop_marked()?),
            0x85..=0x87 => Object::List(self.pop(usize::from(opcode - 0x84))?),
            b'}' => Object::Dict(Vec::new()),
            b'd' => Object::Dict(self.pop_marked()?),
            b'a' | b'e' | 0x90 | b's' | b'u' | b'b' => return self.fill(opcode),

            b'c' => Object::Global(self.line()?, self.line()?),
            0x93 => match self.pop(2)?.iter().map(|&name| &self.objects[name]).collect::<Vec<_>>()[..] {
                [&Object::Text(module), &Object::Text(name)] => Object::Global(module, name),
                _ => return None,
            },
            b'Q' => Object::Persistent(self.stack.pop()?),
            b'R' | 0x81 | 0x92 => {
                let operands = self.pop(if opcode == 0x92 { 3 } else { 2 })?;
                self.call(operands[0], operands[1])
            }
            // An instance of an old-style class, which comes first among its arguments.
            b'o' => self.pop_marked()?.first().map(|&class| self.call(class, class))?,
            _ => return self.shuffle(opcode),
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Some(())
    }

    fn call(&mut self, function: Ref, arguments: Ref) -> Object<'a> {
        let mut call = PickledObject { function, arguments, ..PickledObject::default() };
        // Python 2 gave an `OrderedDict` a list of pairs. They are moved, so that calls cannot multiply them.
        if let (Object::Global("collections", "OrderedDict"), Object::List(arguments)) =
            (&self.objects[function], &self.objects[arguments])
            && let Some(list) = arguments.first().copied()
            && let Object::List(pairs) = &mut self.objects[list]
        {
            for pair in std::mem::take(pairs) {
                if let Object::List(pair) = &self.objects[pair] {
                    call.entries.extend(pair.as_array::<2>().into_iter().flatten());
                }
            }
        }
        Object::Call(Box::new(call))
    }

    /// Puts items, entries or a state into the object below them.
    fn fill(&mut self, opcode: u8) -> Option<()> {
        let new = match opcode {
            b'a' | b'b' => self.pop(1)?,
            b's' => self.pop(2)?,
            _ => self.pop_marked()?,
        };
        match (&mut self.objects[*self.stack.last()?], opcode) {
            (Object::Call(call), b'b') => call.state = Some(new[0]),
            (Object::Call(call), b's' | b'u') => call.entries.extend(new),
            (Object::Call(call), b'a' | b'e' | 0x90) => call.items.extend(new),
            (Object::Dict(entries), b's' | b'u') => entries.extend(new),
            (Object::List(items), b'a' | b'e' | 0x90) => items.extend(new),
            _ => return None,
        }
        Some(())
    }

    /// The opcodes that work on the stack and the memo alone.
    fn shuffle(&mut self, opcode: u8) -> Option<()> {
        let width = if matches!(opcode, b'q' | b'h') { 1 } else { 4 };
        match opcode {
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.pop(1)?),
            b'1' => drop(self.pop_marked()?),
            b'2' => self.stack.push(*self.stack.last()?),
            b'q' | b'r' | 0x94 => {
                let key = if opcode == 0x94 { self.memo.len() as u64 } else { self.number(width)? };
                self.memo.insert(key, *self.stack.last()?);
            }
            b'h' | b'j' => {
                let key = self.number(width)?;
                self.stack.push(*self.memo.get(&key)?);
            }
            _ => return None,
        }
        Some(())
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Ref>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_marked(&mut self) -> Option<Vec<Ref>> {
        let count = self.stack.len().checked_sub(self.marks.pop()?)?;
        self.pop(count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes.split_off(..N)?.try_into().ok()
    }

    /// Unsigned and little-endian.
    fn number(&mut self, width: usize) -> Option<u64> {
        Some(self.bytes.split_off(..width)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = self.number(width)?.try_into().ok()?;
        self.bytes.split_off(..count)
    }

    fn line(&mut self) -> Option<&'a str> {
        let end = self.bytes.iter().position(|&byte| byte == b'\n')?;
        str::from_utf8(&self.bytes.split_off(..=end)?[..end]).ok()
    }
}

fn text(bytes: &[u8]) -> Object<'_> {
    str::from_utf8(bytes).map_or(Object::Opaque, Object::Text)
}

/// Little-endian, in two's complement.
fn long(bytes: &[u8]) -> Object<'_> {
    let sign = bytes.last().map_or(0, |&last| i64::from(last.cast_signed() >> 7));
    if bytes.len() > 8 {
        Object::Opaque
    } else {
        Object::Int(bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte)))
    }
}
