//! The zip archives that NumPy and PyTorch keep their tensors in.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, Result, bail};
use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, FileReader, RECOMMENDED_BUFFER_SIZE, ZipArchive, ZipArchiveEntryWayfinder};

pub struct Archive {
    zip: ZipArchive<FileReader>,
    pub members: Vec<Member>,
}

pub struct Member {
    pub name: String,
    /// Its bytes once it is unpacked.
    pub len: u64,
    method: CompressionMethod,
    place: ZipArchiveEntryWayfinder,
}

impl Archive {
    pub fn open(file: File) -> Result<Self> {
        let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
        let zip = ZipArchive::from_file(file, &mut buffer).context("not a zip archive, or truncated")?;
        let (mut entries, mut members) = (zip.entries(&mut buffer), Vec::new());
        while let Some(entry) = entries.next_entry().context("the archive's directory is damaged")? {
            members.push(Member {
                name: String::from_utf8_lossy(entry.file_path().as_ref()).into_owned(),
                len: entry.uncompressed_size_hint(),
                method: entry.compression_method(),
                place: entry.wayfinder(),
            });
        }
        Ok(Self { zip, members })
    }

    /// Gives `parse` the member's bytes, and then checks them all against their checksum.
    pub fn read<T>(&self, member: &Member, parse: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let attempt = || {
            let entry = self.zip.get_entry(member.place)?;
            let unpacked: Box<dyn Read> = match member.method {
                CompressionMethod::STORE => Box::new(entry.reader()),
                CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
                method => bail!("is compressed by {method:?}; only stored and deflated members are read"),
            };
            let mut bytes = entry.verifying_reader(unpacked);
            let parsed = parse(&mut bytes)?;
            io::copy(&mut bytes, &mut io::sink())?;
            Ok(parsed)
        };
        attempt().with_context(|| format!("member {:?}", member.name))
    }
}
