//! A worker's dealings with the operating system: guard pages and private streams.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

use memmap2::{MmapOptions, MmapRaw};

use super::protocol::Side;

/// A buffer between two inaccessible pages.
pub struct Guarded {
    /// Raw, since a slice of the whole would take in the inaccessible pages.
    map: MmapRaw,
    range: Range<usize>,
}

fn succeeded(status: libc::c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Guarded {
    /// The buffer ends at a page if `side` is `After`, and otherwise starts at one.
    pub fn new(len: usize, side: Option<Side>) -> io::Result<Self> {
        // SAFETY: sysconf only reads a constant of the system.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let end = len
            .checked_next_multiple_of(page)
            .filter(|&len| len < usize::MAX / 2)
            .ok_or(io::ErrorKind::OutOfMemory)?
            + page;
        let map = MmapRaw::from(MmapOptions::new().len(end + page).no_reserve_swap().map_anon()?);
        for fence in [0, end] {
            // SAFETY: the page is part of this mapping, and `bytes` never reaches it.
            succeeded(unsafe { libc::mprotect(map.as_mut_ptr().add(fence).cast(), page, libc::PROT_NONE) })?;
        }
        Ok(Self { map, range: if side == Some(Side::After) { end - len..end } else { page..page + len } })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range lies between the fences, in pages that are mapped, writable and borrowed through `self`.
        unsafe {
            std::slice::from_raw_parts_mut(self.map.as_mut_ptr().add(self.range.start), self.range.len())
        }
    }
}

/// Takes standard input and output for the protocol. From here on a kernel reads nothing, and what it
/// prints goes to standard error.
pub fn take_streams() -> io::Result<[File; 2]> {
    let streams = [io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?]
        .map(File::from);
    let nothing = File::open("/dev/null")?;
    for (new, standard) in
        [(nothing.as_raw_fd(), libc::STDIN_FILENO), (libc::STDERR_FILENO, libc::STDOUT_FILENO)]
    {
        // SAFETY: both descriptors are open, and the standard one stays open.
        succeeded(unsafe { libc::dup2(new, standard) })?;
    }
    Ok(streams)
}

/// Ends the process once the harness has closed `input`, even if the kernel hangs. On another machine
/// nothing else would.
pub fn exit_with(input: File) {
    std::thread::spawn(move || {
        let mut watched = libc::pollfd { fd: input.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: `watched` is one valid entry, and `_exit` touches no state of the process.
        unsafe {
            while libc::poll(&mut watched, 1, -1) < 1 {}
            // An idle worker gets the time to end in good order.
            std::thread::sleep(std::time::Duration::from_secs(1));
            libc::_exit(1);
        }
    });
}
