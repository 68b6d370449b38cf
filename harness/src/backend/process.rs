//! A child process that cannot hang the run or outlive it.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::pipe::Pipe;
use crate::interrupt::is_interrupted;

/// How much of a process's standard error is kept, from the end.
const TAIL_BYTES: usize = 1500;

pub struct Process {
    deadline: Arc<Mutex<Option<Instant>>>,
    tail: Arc<Mutex<Vec<u8>>>,
    /// Gives the exit status; `None` if the process had to be killed.
    watchdog: Option<JoinHandle<Option<ExitStatus>>>,
}

/// How a process ended.
pub struct Ending {
    /// `None` if it had to be killed.
    pub status: Option<ExitStatus>,
    /// The last of what it printed, after a line break; or nothing.
    pub printed: String,
}

impl Ending {
    pub fn describe(&self) -> String {
        let how = match self.status {
            Some(status) if status.signal().is_some() => format!("ended by {status}"),
            Some(status) => format!("ended with {status}"),
            None => "gave no answer in time".into(),
        };
        how + &self.printed
    }
}

impl Process {
    /// Starts `command` in a process group of its own, so that whatever it starts can be killed with it.
    pub fn spawn(mut command: Command) -> io::Result<(Self, Pipe<ChildStdin>, Pipe<ChildStdout>)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        #[cfg(target_os = "linux")]
        // SAFETY: these are bare system calls, which is all that may happen between fork and exec.
        unsafe {
            command.pre_exec(|| {
                // The child dies with the watchdog's thread even if the harness is killed outright, and
                // shrinking a crash leaves no trail of core files.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                Ok(())
            });
        }
        let (deadline, tail) = (Arc::new(Mutex::new(None)), Arc::new(Mutex::new(Vec::new())));
        let (sender, started) = mpsc::channel();
        let (own_deadline, own_tail) = (Arc::clone(&deadline), Arc::clone(&tail));
        let alive = Arc::new(());
        let is_alive = Arc::downgrade(&alive);
        let watchdog = thread::spawn(move || {
            let _until_this_thread_ends = alive;
            let mut child = command.spawn().map_err(|error| sender.send(Err(error))).ok()?;
            let stderr = child.stderr.take()?;
            let reader = thread::spawn(move || keep_tail(stderr, &own_tail));
            sender.send(Ok((child.stdin.take()?, child.stdout.take()?))).ok()?;
            let born = Instant::now();
            let status = loop {
                let is_late = own_deadline
                    .lock()
                    .is_ok_and(|deadline| deadline.is_some_and(|deadline| Instant::now() >= deadline));
                match child.try_wait() {
                    Ok(None) if !is_late && !is_interrupted() => {
                        thread::park_timeout(pause_after(born.elapsed()))
                    }
                    other => break other.ok().flatten(),
                }
            };
            // SAFETY: sending a signal touches no memory. The group is the child's own.
            unsafe { libc::killpg(child.id() as libc::pid_t, libc::SIGKILL) };
            child.wait().ok()?;
            // Something that left the group could hold standard error open for ever.
            let ended = Instant::now();
            while !reader.is_finished() && ended.elapsed() < Duration::from_millis(200) {
                thread::sleep(Duration::from_micros(50));
            }
            status
        });
        let (stdin, stdout) = started.recv().map_err(io::Error::other)??;
        let process = Self { deadline, tail, watchdog: Some(watchdog) };
        Ok((process, Pipe::new(stdin, is_alive.clone())?, Pipe::new(stdout, is_alive)?))
    }

    /// The process is killed after this long, which ends any read from it or write to it.
    pub fn allow(&self, time: Option<Duration>) {
        if let Ok(mut deadline) = self.deadline.lock() {
            *deadline = time.and_then(|time| Instant::now().checked_add(time));
        }
    }

    pub fn forget_printed(&self) {
        self.tail.lock().iter_mut().for_each(|tail| tail.clear());
    }

    /// Waits at most `time` for the process to end by itself.
    pub fn finish(&mut self, time: Duration) -> Ending {
        self.allow(Some(time));
        let status = self.watchdog.take().and_then(|watchdog| {
            watchdog.thread().unpark();
            watchdog.join().ok()?
        });
        let tail =
            self.tail.lock().map(|tail| String::from_utf8_lossy(&tail).trim().to_owned()).unwrap_or_default();
        Ending { status, printed: if tail.is_empty() { tail } else { format!("\n{tail}") } }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.finish(Duration::ZERO);
    }
}

/// A short-lived program is noticed quickly, and a long-lived worker costs nothing to watch.
fn pause_after(age: Duration) -> Duration {
    (age / 8).clamp(Duration::from_micros(100), Duration::from_millis(20))
}

fn keep_tail(mut stream: impl Read, tail: &Mutex<Vec<u8>>) {
    let mut chunk = [0; 4096];
    while let Ok(len @ 1..) = stream.read(&mut chunk) {
        let Ok(mut tail) = tail.lock() else { return };
        tail.extend(&chunk[..len]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}
