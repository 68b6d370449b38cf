//! safetensors. Only the header and the one tensor are read, since the file may be a whole model.

use std::fs::File;
use std::io::{Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use opdiff_contract::Spec;
use safetensors::tensor::Metadata;

use super::{Tensor, Wanted, read_bytes, read_elements};
use crate::{limits, names};

pub fn read(mut file: File, wanted: Wanted) -> Result<Tensor> {
    let len = bytemuck::pod_read_unaligned::<u64>(&read_bytes(&mut file, 8).context("header")?).to_le();
    let file_len = file.metadata()?.len();
    ensure!(
        len <= limits::CASE_TEXT.min(file_len),
        "truncated, or of another format: the header claims {len} bytes"
    );
    let header = read_bytes(&mut file, len).context("header")?;
    let metadata: Metadata = serde_json::from_slice(&header).context("header")?;
    let info = wanted.choose(metadata.tensors().into_iter().collect())?;
    let own = names::dtype(&info.dtype.to_string().replace('_', "").replace("E4M3", "E4M3FN"))?;
    let spec = Spec::new(wanted.settle(Some(own), own.size())?, info.shape.clone());
    let [start, end] = [info.data_offsets.0, info.data_offsets.1]
        .map(|at| (8 + len).saturating_add(at as u64).min(file_len));
    file.seek(SeekFrom::Start(start))?;
    Ok(Tensor::new(spec.clone(), read_elements(&mut file, end.saturating_sub(start), &spec)?))
}
