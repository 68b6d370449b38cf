//! A Python callable as a backend: in this process, or in a worker. Both speak the worker protocol.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::backend::partner::{Parcel, Partner, outcome};
use crate::backend::protocol::Reply;
use crate::backend::worker::Workers;
use crate::backend::{About, Backend, Job, Outcome, Session};
use crate::case::{Tensor, write};
use crate::cli::with_threads;
use crate::operator::{Case, Operator, Registry};

/// The most elements of a tensor that stand in the file of the running case itself.
const MOST_INLINE: usize = 64;

/// Takes the JSON of an order and its buffers, and gives the JSON of the reply.
pub type Callback = dyn Fn(&str, &mut [&mut [u8]]) -> Result<String> + Send + Sync;

pub enum Kernel {
    /// It may take the process with it, so each case is first written to the folder `running`.
    Here {
        name: String,
        hello: String,
        callback: Arc<Callback>,
        running: Option<PathBuf>,
    },
    Apart {
        name: String,
        command: Vec<OsString>,
    },
}

impl Kernel {
    pub(super) fn open(
        self,
        op: &Operator,
        timeout: Duration,
        threads: Option<usize>,
    ) -> Result<Box<dyn Backend>> {
        let operators = Registry::with(std::slice::from_ref(op));
        Ok(match self {
            Self::Here { name, hello, callback, running } => {
                let partner = Partner::new(&name, serde_json::from_str(&hello)?, &operators)?;
                Box::new(Here { partner, callback, running })
            }
            Self::Apart { name, command } => {
                Box::new(Workers::start(&name, &operators, timeout, move || with_threads(&command, threads))?)
            }
        })
    }
}

struct Here {
    partner: Partner,
    callback: Arc<Callback>,
    running: Option<PathBuf>,
}

impl Backend for Here {
    fn about(&self) -> &About {
        &self.partner.about
    }

    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(HereSession { here: self, is_spent: false, files: BTreeMap::new() })
    }
}

struct HereSession<'a> {
    here: &'a Here,
    is_spent: bool,
    /// The files of the running case. They stay open, since making one takes as long as a small kernel does.
    files: BTreeMap<PathBuf, File>,
}

impl HereSession<'_> {
    fn record(&mut self, path: PathBuf, bytes: &[u8]) -> io::Result<()> {
        let file = match self.files.entry(path) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => File::create(new.key()).map(|file| new.insert(file))?,
        };
        file.write_all_at(bytes, 0)?;
        file.set_len(bytes.len() as u64)
    }
}

impl Session for HereSession<'_> {
    fn run(&mut self, variant: usize, job: &mut Job) -> Result<Outcome> {
        let Here { partner, callback, .. } = self.here;
        if self.is_spent {
            return Ok(Outcome::Unsupported("the device has failed".into()));
        }
        partner.adapt(variant, job);
        let Parcel { order, mut pieces } = partner.parcel(variant, job);
        let reply: Reply = serde_json::from_str(&callback(&serde_json::to_string(&order)?, &mut pieces)?)?;
        self.is_spent = reply.restart;
        outcome(&order, reply)
    }

    /// This happens for every case, so a folder that cannot be written costs the record and not the run.
    fn announce(&mut self, case: &Case) {
        let Some(folder) = &self.here.running else { return };
        let mut names = (0..).map(|n| format!("running-{n}.bin"));
        let mut file = |tensor: &Tensor| {
            let name = (tensor.spec.len() > MOST_INLINE).then(|| names.next())??;
            self.record(folder.join(&name), tensor.bytes()).ok().map(|()| name)
        };
        let text = format!("{}\n", write::with_files(case, &mut file));
        let _ = self.record(folder.join("running.json"), text.as_bytes());
    }

    fn is_spent(&self) -> bool {
        self.is_spent
    }
}

impl Drop for HereSession<'_> {
    fn drop(&mut self) {
        self.files.keys().for_each(|path| drop(fs::remove_file(path)));
    }
}
