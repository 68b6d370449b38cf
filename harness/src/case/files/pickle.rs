//! Reads a pickle as data. A call is only written down, never made, so nothing in the file can run.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

/// An object's place in [`Pickle`]. Objects may be shared, and may hold themselves.
pub type Id = usize;

pub enum Object {
    /// Integers and bools.
    Integer(i64),
    Text(String),
    /// A function, class or constant, as `module.name`.
    Global(String),
    /// A tuple, list or set.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Call {
        function: Id,
        arguments: Id,
    },
    /// A reference to something outside the pickle.
    Persistent(Id),
    /// What no tensor is made of, such as a float.
    Other,
}

pub struct Pickle {
    pub objects: Vec<Object>,
    pub root: Id,
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object>,
    stack: Vec<Id>,
    /// The stack's height at each mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl Pickle {
    /// Reads protocols 2 to 5.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        loop {
            let at = bytes.len() - machine.rest.len();
            if let Some(root) = machine.step().with_context(|| format!("pickle, at byte {at}"))? {
                return Ok(Self { objects: machine.objects, root });
            }
        }
    }
}

impl<'a> Machine<'a> {
    /// Follows one opcode; the last gives the root. The comments are the names in Python's `pickletools`.
    fn step(&mut self) -> Result<Option<Id>> {
        match self.take(1)?[0] {
            b'.' => return self.pop().map(Some),                            // STOP
            0x80 => _ = self.take(1)?,                                      // PROTO
            0x95 => _ = self.take(8)?,                                      // FRAME
            b'(' => self.marks.push(self.stack.len()),                      // MARK
            b'0' | b'b' => _ = self.pop()?,                                 // POP, BUILD
            b'1' => _ = self.pop_to_mark()?,                                // POP_MARK
            b'q' => self.remember(Some(1))?,                                // BINPUT
            b'r' => self.remember(Some(4))?,                                // LONG_BINPUT
            0x94 => self.remember(None)?,                                   // MEMOIZE
            b'h' => self.recall(1)?,                                        // BINGET
            b'j' => self.recall(4)?,                                        // LONG_BINGET
            b'a' => self.pop_many(1).and_then(|items| self.extend(items))?, // APPEND
            b's' => self.pop_many(2).and_then(|items| self.extend(items))?, // SETITEM
            b'e' | b'u' | 0x90 => self.pop_to_mark().and_then(|items| self.extend(items))?, // APPENDS, SETITEMS, ADDITEMS
            opcode => {
                let object = self.object(opcode)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(None)
    }

    /// The object that `opcode` makes.
    fn object(&mut self, opcode: u8) -> Result<Object> {
        Ok(match opcode {
            0x88 | 0x89 => Object::Integer((opcode == 0x88).into()), // NEWTRUE, NEWFALSE
            b'K' => Object::Integer(self.number(1)? as i64),         // BININT1
            b'M' => Object::Integer(self.number(2)? as i64),         // BININT2
            b'J' => signed(self.take(4)?),                           // BININT
            0x8a => signed(self.counted(1)?),                        // LONG1
            0x8c | b'U' => text(self.counted(1)?),                   // SHORT_BINUNICODE, SHORT_BINSTRING
            b'X' | b'T' => text(self.counted(4)?),                   // BINUNICODE, BINSTRING
            b'N' => Object::Other,                                   // NONE
            b'G' => self.take(8).map(|_| Object::Other)?,            // BINFLOAT
            b'C' => self.counted(1).map(|_| Object::Other)?,         // SHORT_BINBYTES
            b'B' => self.counted(4).map(|_| Object::Other)?,         // BINBYTES
            0x8e | 0x96 => self.counted(8).map(|_| Object::Other)?,  // BINBYTES8, BYTEARRAY8
            b'}' => Object::Dict(Vec::new()),                        // EMPTY_DICT
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()),      // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
            0x85..=0x87 => Object::Sequence(self.pop_many((opcode - 0x84).into())?), // TUPLE1 to TUPLE3
            b't' | 0x91 => Object::Sequence(self.pop_to_mark()?),    // TUPLE, FROZENSET
            b'Q' => Object::Persistent(self.pop()?),                 // BINPERSID
            b'c' => Object::Global(format!("{}.{}", self.line()?, self.line()?)), // GLOBAL
            // STACK_GLOBAL
            0x93 => match [self.pop()?, self.pop()?].map(|id| &self.objects[id]) {
                [Object::Text(name), Object::Text(module)] => {
                    Object::Global(format!("{module:.200}.{name:.200}"))
                }
                _ => bail!("a global's name is not text"),
            },
            // REDUCE, NEWOBJ
            b'R' | 0x81 => {
                let (arguments, function) = (self.pop()?, self.pop()?);
                match &self.objects[function] {
                    Object::Global(name)
                        if name.starts_with("collections.") && name.to_lowercase().ends_with("dict") =>
                    {
                        Object::Dict(Vec::new())
                    }
                    _ => Object::Call { function, arguments },
                }
            }
            _ => bail!("opcode {opcode:#04x} is not supported"),
        })
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).context("truncated")
    }

    fn number(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Bytes that follow their own count.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let len = self.number(width)?;
        self.take(len as usize)
    }

    fn line(&mut self) -> Result<String> {
        let len = self.rest.iter().position(|&byte| byte == b'\n').context("truncated")?;
        Ok(String::from_utf8_lossy(&self.take(len + 1)?[..len]).into_owned())
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().context("the stack is empty")
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().context("the stack is empty")
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).context("the stack is empty")?))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len());
        Ok(self.stack.split_off(mark.context("a mark is missing")?))
    }

    /// Files the top of the stack under the number that follows, of `width` bytes, or else the next free one.
    fn remember(&mut self, width: Option<usize>) -> Result<()> {
        let number = width.map_or(Ok(self.memo.len() as u64), |width| self.number(width))?;
        self.memo.insert(number, self.top()?);
        Ok(())
    }

    fn recall(&mut self, width: usize) -> Result<()> {
        let number = self.number(width)?;
        self.stack.push(*self.memo.get(&number).with_context(|| format!("nothing is filed under {number}"))?);
        Ok(())
    }

    fn extend(&mut self, items: Vec<Id>) -> Result<()> {
        let top = self.top()?;
        if let Object::Sequence(own) | Object::Dict(own) = &mut self.objects[top] {
            own.extend(items);
        }
        Ok(())
    }
}

fn text(bytes: &[u8]) -> Object {
    Object::Text(String::from_utf8_lossy(bytes).into_owned())
}

/// A little-endian integer in two's complement, if it fits 64 bits.
fn signed(bytes: &[u8]) -> Object {
    let sign = -i64::from(bytes.last().is_some_and(|&top| top >= 0x80));
    let number = bytes.iter().rfold(sign, |number, &byte| number << 8 | i64::from(byte));
    if bytes.len() <= 8 { Object::Integer(number) } else { Object::Other }
}
