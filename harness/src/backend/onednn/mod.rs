//! `onednn`: oneDNN's pooling, for the three typed operators that it has. It is only ever loaded into a worker.

mod api;

use std::array;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use opdiff_contract::ops::{AdaptiveMaxPool3d, MaxPool3dWithArgmax, Pool3d, PoolKind};
use opdiff_contract::{Call, DType, Error, Format, Kernel, Op, Operands, Plan, Spec};

use self::api::{Api, Kind, Primitive, Tensor, Windows};
use super::{InProcess, Kernels};
use crate::case::Allowance;

/// oneDNN's number for each.
const DTYPES: [(DType, i32); 5] =
    [(DType::F16, 1), (DType::BF16, 2), (DType::F32, 3), (DType::I8, 5), (DType::U8, 6)];

/// Without a `file`, the system's loader looks for the library.
pub fn load(file: Option<&str>) -> Result<InProcess> {
    let (api, version) = api::load(file.unwrap_or(if cfg!(target_os = "macos") {
        "libdnnl.3.dylib"
    } else {
        "libdnnl.so.3"
    }))?;
    let kernel = OneDnn(api);
    let kernels = Kernels::new()
        .with::<AdaptiveMaxPool3d>(kernel)
        .with::<MaxPool3dWithArgmax>(kernel)
        .with::<Pool3d>(kernel);
    let mut backend =
        kernels.allow(Allowance::Rounding).allow(Allowance::Ties).allow(Allowance::NanPayload).backend();
    backend.about.version = Some(version);
    backend.threads_share_plans = false;
    // Its workspace has the gaps of its output.
    backend.about.abilities.sparse = false;
    Ok(backend)
}

#[derive(Clone, Copy)]
struct OneDnn(&'static Api);

fn offered(is_offered: bool, otherwise: &str) -> Result<(), Error> {
    if is_offered { Ok(()) } else { Err(Error::Unsupported(otherwise.into())) }
}

/// A list of one or three values, for each of D, H and W.
fn each_axis(list: &[i64], if_empty: [i64; 3]) -> [i64; 3] {
    array::from_fn(|axis| list.get(axis).or(list.first()).copied().unwrap_or(if_empty[axis]))
}

/// Lengths and strides as N, C, D, H, W.
fn arranged(spec: &Spec) -> [[i64; 5]; 2] {
    let order: [usize; 5] = if spec.format == Format::NDHWC { [0, 4, 1, 2, 3] } else { [0, 1, 2, 3, 4] };
    let axes = order.map(|axis| axis.checked_sub(5 - spec.rank()).filter(|&axis| spec.shape[axis] != 1));
    let lens = axes.map(|axis| axis.map_or(1, |axis| spec.shape[axis] as i64));
    [lens, axes.map(|axis| axis.map_or(spec.extent().len() as i64, |axis| spec.strides[axis] as i64))]
}

/// The lengths along D, H and W of a valid call's input and output.
fn volumes<O: Op>(call: &Call<O>) -> Result<[[i64; 3]; 2], Error> {
    call.check()?;
    Ok([&call.inputs[0], &call.outputs[0]].map(|spec| array::from_fn(|axis| arranged(spec)[0][2 + axis])))
}

impl Kernel<AdaptiveMaxPool3d> for OneDnn {
    fn plan(&self, call: &Call<AdaptiveMaxPool3d>) -> Result<Box<dyn Plan>, Error> {
        let [input, output] = volumes(call)?;
        offered((0..3).all(|axis| input[axis] % output[axis] == 0), "oneDNN has only windows of one size")?;
        let kernel = array::from_fn(|axis| input[axis] / output[axis]);
        self.pooling(call, Kind::Max, Windows { kernel, stride: kernel, ..Windows::default() })
    }
}

impl Kernel<MaxPool3dWithArgmax> for OneDnn {
    fn plan(&self, call: &Call<MaxPool3dWithArgmax>) -> Result<Box<dyn Plan>, Error> {
        let (op, [input, _]) = (&call.attrs, volumes(call)?);
        let (kernel, before) = (each_axis(&op.kernel, input), each_axis(&op.padding, [0; 3]));
        let (stride, gaps) =
            (each_axis(&op.stride, kernel), each_axis(&op.dilation, [1; 3]).map(|step| step - 1));
        self.pooling(call, Kind::Max, Windows { kernel, stride, gaps, before, after: before })
    }
}

impl Kernel<Pool3d> for OneDnn {
    fn plan(&self, call: &Call<Pool3d>) -> Result<Box<dyn Plan>, Error> {
        let (op, [input, _]) = (&call.attrs, volumes(call)?);
        let [before, after] = [&op.pad_before, &op.pad_after].map(|list| each_axis(list, [0; 3]));
        let counts_padding = !op.exclude_padding && [before, after] != [[0; 3]; 2];
        let kind = match op.kind {
            PoolKind::Max => Kind::Max,
            PoolKind::Avg if counts_padding => Kind::MeanWithPadding,
            PoolKind::Avg => Kind::Mean,
            _ => return Err(Error::Unsupported("oneDNN has only maxima and means".into())),
        };
        let [from, to] = op.quants();
        offered(from == to, "oneDNN's pooling does not requantize")?;
        if let Kind::MeanWithPadding = kind {
            offered(from.zero_point == 0, "oneDNN pads with code 0, whatever the zero point")?;
            offered(!op.ceil_mode, "oneDNN would count ceil mode's overhang as padding")?;
        }
        let kernel = each_axis(&op.kernel, input);
        self.pooling(
            call,
            kind,
            Windows { kernel, stride: each_axis(&op.stride, kernel), gaps: [0; 3], before, after },
        )
    }
}

impl OneDnn {
    fn pooling<O: Op>(
        self,
        call: &Call<O>,
        kind: Kind,
        mut windows: Windows,
    ) -> Result<Box<dyn Plan>, Error> {
        let dtype = DTYPES.iter().find(|own| own.0 == call.inputs[0].dtype).map_or(0, |own| own.1);
        let tensors = [&call.inputs[0], &call.outputs[0]].map(arranged).map(|[lens, strides]| Tensor {
            dtype,
            lens,
            strides,
        });
        offered(!call.outputs[0].is_empty(), "there is nothing for oneDNN to do")?;
        offered(
            tensors.iter().flat_map(|own| own.strides).all(|stride| stride > 0),
            "oneDNN takes only positive strides",
        )?;
        // A stride of 2^29 fails to compile, and so does every later primitive on that thread.
        let Windows { kernel, stride, gaps, before, after } = &mut windows;
        offered(
            [*kernel, *stride, *gaps].as_flattened().iter().all(|&len| len < 1 << 16),
            "no huge windows or strides",
        )?;
        for axis in 0..3 {
            // Ceil mode is more padding at the end.
            let end =
                (tensors[1].lens[2 + axis] - 1) * stride[axis] + (kernel[axis] - 1) * (gaps[axis] + 1) + 1;
            after[axis] = after[axis].max(end - before[axis] - tensors[0].lens[2 + axis]);
        }
        let primitive = Primitive::new(self.0, kind, &tensors, &windows, call.outputs.len() > 1)?;
        let [_, values_bytes, workspace_bytes] = primitive.bytes;
        let tap_bytes = workspace_bytes * call.outputs[0].dtype.size() / values_bytes;
        let (specs, primitive) = ([call.inputs[0].clone(), call.outputs[0].clone()], Mutex::new(primitive));
        Ok(Box::new(Pooling { primitive, specs, windows, workspace_bytes, tap_bytes }))
    }
}

struct Pooling {
    primitive: Mutex<Primitive>,
    /// Of the input and the values.
    specs: [Spec; 2],
    windows: Windows,
    /// The workspace is laid out as the values are, and holds the number of each one's tap in so many bytes.
    workspace_bytes: usize,
    tap_bytes: usize,
}

impl Plan for Pooling {
    #[allow(unsafe_code)]
    fn run(&self, mut operands: Operands) -> Result<(), Error> {
        let Operands { inputs, outputs, workspace, .. } = &mut operands;
        assert!(
            [inputs[0].spec(), outputs[0].spec()] == self.specs.each_ref()
                && workspace.len() >= self.workspace_bytes
        );
        let addresses = [inputs[0].as_ptr().cast_mut(), outputs[0].as_mut_ptr(), workspace.as_mut_ptr()];
        // SAFETY: the operands are as planned.
        unsafe { self.primitive.lock().unwrap_or_else(PoisonError::into_inner).run(addresses) }
    }

    /// Turns the taps into indices.
    fn complete(&self, operands: Operands) -> Result<(), Error> {
        let Operands { mut outputs, workspace, .. } = operands;
        let Some(indices) = outputs.get_mut(1) else { return Ok(()) };
        let ([input, _], [lens, strides]) = (arranged(&self.specs[0]), arranged(&self.specs[1]));
        let Windows { kernel, stride, gaps, before, .. } = &self.windows;
        let order = if self.specs[1].format == Format::NDHWC { [1, 4, 3, 2, 0] } else { [4, 3, 2, 1, 0] };
        let all = (0..self.specs[1].len() as i64).map(|mut flat| {
            let mut at = [0; 5];
            for axis in order {
                (at[axis], flat) = (flat % lens[axis], flat / lens[axis]);
            }
            let place = (0..5).map(|axis| at[axis] * strides[axis]).sum::<i64>() as usize * self.tap_bytes;
            let tap = workspace[place..][..self.tap_bytes]
                .iter()
                .rfold(0, |high, &byte| high << 8 | i64::from(byte));
            let taps = [tap / kernel[2] / kernel[1], tap / kernel[2] % kernel[1], tap % kernel[2]];
            let position =
                |axis: usize| at[2 + axis] * stride[axis] - before[axis] + taps[axis] * (gaps[axis] + 1);
            (position(0) * input[3] + position(1)) * input[4] + position(2)
        });
        match indices.spec().dtype {
            DType::I32 => {
                indices.array::<i32>()?.iter_mut().zip(all).for_each(|(own, index)| *own = index as i32)
            }
            _ => indices.array::<i64>()?.iter_mut().zip(all).for_each(|(own, index)| *own = index),
        }
        Ok(())
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }
}
