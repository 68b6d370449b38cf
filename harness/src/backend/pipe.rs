//! A pipe to a child that ends when the child does. Something that the child has started may hold the other
//! end open for ever.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Weak;

/// How often a waiting pipe looks whether the child is still there.
const PATIENCE_MS: libc::c_int = 50;

pub struct Pipe<T> {
    end: T,
    /// Has an owner for as long as the child lives.
    child: Weak<()>,
}

impl<T: AsRawFd> Pipe<T> {
    pub fn new(end: T, child: Weak<()>) -> io::Result<Self> {
        // SAFETY: this sets a flag of a descriptor that `end` owns, and touches no memory.
        if unsafe { libc::fcntl(end.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { end, child })
    }

    /// Repeats `attempt` whenever the pipe is `ready`, until it gets somewhere or the child has gone.
    fn persist(
        &mut self,
        ready: libc::c_short,
        mut attempt: impl FnMut(&mut T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            // What the child wrote before it went is still read.
            let has_gone = self.child.strong_count() == 0;
            match attempt(&mut self.end) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && has_gone => {
                    return Err(ErrorKind::BrokenPipe.into());
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            let mut watched = libc::pollfd { fd: self.end.as_raw_fd(), events: ready, revents: 0 };
            // SAFETY: `watched` is one valid entry.
            unsafe { libc::poll(&mut watched, 1, PATIENCE_MS) };
        }
    }
}

impl<T: AsRawFd + Read> Read for Pipe<T> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.persist(libc::POLLIN, |end| end.read(into))
    }
}

impl<T: AsRawFd + Write> Write for Pipe<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.persist(libc::POLLOUT, |end| end.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.end.flush()
    }
}
