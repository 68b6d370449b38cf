//! candle's CPU kernels under opdiff.

use candle_core::{DType, Device, Tensor};
use candle_nn::{Module, ops, rotary_emb};
use opdiff::{Allowance, Attributes, Error, Kernels, Operands, Operator, View};
use opdiff_hunts::{Dense, each_axis, hunt, offered_if, store};

/// Either candle's error or opdiff's.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Kernel = fn(&Attributes, &[Tensor]) -> Result<Tensor>;

const KERNELS: &[(&str, Kernel)] = &[
    ("relu", |_, x| Ok(x[0].relu()?)),
    ("sigmoid", |_, x| Ok(ops::sigmoid(&x[0])?)),
    ("tanh", |_, x| Ok(x[0].tanh()?)),
    ("silu", |_, x| Ok(x[0].silu()?)),
    ("gelu", |call, x| Ok(if call.word("approximate") == "tanh" { x[0].gelu()? } else { x[0].gelu_erf()? })),
    ("exp", |_, x| Ok(x[0].exp()?)),
    ("log", |_, x| Ok(x[0].log()?)),
    ("sqrt", |_, x| Ok(x[0].sqrt()?)),
    ("add", |_, x| Ok(x[0].broadcast_add(&x[1])?)),
    ("subtract", |_, x| Ok(x[0].broadcast_sub(&x[1])?)),
    ("multiply", |_, x| Ok(x[0].broadcast_mul(&x[1])?)),
    ("divide", |_, x| Ok(x[0].broadcast_div(&x[1])?)),
    ("maximum", |_, x| Ok(x[0].broadcast_maximum(&x[1])?)),
    ("minimum", |_, x| Ok(x[0].broadcast_minimum(&x[1])?)),
    ("less", |_, x| Ok(x[0].broadcast_lt(&x[1])?)),
    ("equal", |_, x| Ok(x[0].broadcast_eq(&x[1])?)),
    ("matmul", |_, x| Ok(x[0].broadcast_matmul(&x[1])?)),
    ("cumsum", |call, x| {
        offered_if(call.length("n") <= 600, "it builds a matrix of n by n")?;
        Ok(x[0].contiguous()?.cumsum(call.axis("axis"))?)
    }),
    ("gather", |call, x| Ok(x[0].contiguous()?.gather(&x[1].contiguous()?, call.axis("axis"))?)),
    ("scatter_add", |call, x| {
        Ok(x[0].scatter_add(&x[1].contiguous()?, &x[2].contiguous()?, call.axis("axis"))?)
    }),
    ("reduce_sum", |call, x| Ok(x[0].sum(call.axes("axes"))?)),
    ("reduce_mean", |call, x| Ok(x[0].mean(call.axes("axes"))?)),
    ("reduce_max", |call, x| {
        Ok(call.axes("axes").iter().try_fold(x[0].clone(), |x, &axis| x.max_keepdim(axis))?)
    }),
    ("argmax", |call, x| Ok(x[0].argmax(call.axis("axis"))?)),
    ("softmax", |call, x| match call.axis("axis") {
        last if last + 1 == x[0].rank() => Ok(ops::softmax_last_dim(&x[0].contiguous()?)?),
        axis => Ok(ops::softmax(&x[0], axis)?),
    }),
    ("log_softmax", |call, x| Ok(ops::log_softmax(&x[0], call.axis("axis"))?)),
    ("rms_norm", |call, x| Ok(ops::rms_norm(&x[0].contiguous()?, &x[1], call.float("eps") as f32)?)),
    ("layer_norm", |call, x| {
        Ok(ops::layer_norm(&x[0].contiguous()?, &x[1], &x[2], call.float("eps") as f32)?)
    }),
    ("group_norm", |call, x| {
        offered_if(x[0].rank() > 2, "it needs an axis after the channels")?;
        let (channels, groups) = (x[1].elem_count(), call.length("groups"));
        Ok(candle_nn::GroupNorm::new(x[1].clone(), x[2].clone(), channels, groups, call.float("eps"))?
            .forward(&x[0])?)
    }),
    ("rotary_embedding", |call, x| {
        let rope = if call.flag("interleaved") { rotary_emb::rope_i } else { rotary_emb::rope };
        let table = |n: usize| x[n].squeeze(0)?.contiguous();
        Ok(rope(&x[0].contiguous()?, &table(1)?, &table(2)?)?)
    }),
    ("conv1d", |call, x| {
        let [padding, stride, dilation] = window(call)?;
        with_bias(x[0].conv1d(&x[1], padding, stride, dilation, call.length("groups"))?, x.get(2))
    }),
    ("conv2d", |call, x| {
        let [padding, stride, dilation] = window(call)?;
        with_bias(x[0].conv2d(&x[1], padding, stride, dilation, call.length("groups"))?, x.get(2))
    }),
    ("pool2d", |call, x| {
        let is_padded =
            ["pad_before", "pad_after"].iter().any(|name| call.ints(name).iter().any(|&pad| pad > 0));
        offered_if(
            !is_padded && !call.flag("ceil_mode") && call.word("kind") != "l2",
            "no padding, ceil mode or l2",
        )?;
        let kernel = each_axis::<2>(call, "kernel", &call.shape("x")[2..]);
        let pool = match call.word("kind") {
            "max" => Tensor::max_pool2d_with_stride::<(usize, usize)>,
            _ => Tensor::avg_pool2d_with_stride,
        };
        Ok(pool(&x[0], kernel.into(), each_axis::<2>(call, "stride", &kernel).into())?)
    }),
];

fn window(call: &Attributes) -> Result<[usize; 3]> {
    let lists = ["padding", "stride", "dilation"].map(|name| each_axis::<2>(call, name, &[]));
    offered_if(lists.iter().all(|[h, w]| h == w), "it takes one value for both axes")?;
    Ok(lists.map(|list| list[0]))
}

/// As candle's convolution layers do.
fn with_bias(y: Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let Some(bias) = bias else { return Ok(y) };
    Ok(y.broadcast_add(&bias.reshape([bias.dims(), &vec![1; y.rank() - 2]].concat())?)?)
}

fn tensor(view: &View) -> Result<Tensor> {
    fn of<T: candle_core::WithDType>(Dense { values, shape, axes }: Dense<T>) -> Result<Tensor> {
        Ok(Tensor::from_vec(values, shape, &Device::Cpu)?.permute(axes)?)
    }
    offered_if(!view.spec().is_empty(), "it does not promise to take empty tensors")?;
    if view.spec().dtype == opdiff::DType::I64 {
        of::<i64>(Dense::of(view)?)
    } else {
        of::<f32>(Dense::of(view)?)
    }
}

fn run(kernel: Kernel, call: &Attributes, mut operands: Operands) -> Result<()> {
    let y = kernel(call, &operands.inputs.iter().map(tensor).collect::<Result<Vec<_>>>()?)?;
    Ok(store(&mut operands.outputs[0], y.dims(), y.to_dtype(DType::F64)?.flatten_all()?.to_vec1()?)?)
}

#[test]
fn candle_has_only_its_known_faults() {
    let kernels =
        KERNELS.iter().fold(Kernels::new().allow(Allowance::NanPayload), |kernels, &(name, kernel)| {
            kernels.with_operator(&Operator::built_in(name).unwrap(), move |call, operands| {
                run(kernel, call, operands).map_err(|error| match error.downcast::<Error>() {
                    Ok(own) => *own,
                    // These are candle's ways to decline a layout.
                    Err(other) if other.to_string().contains("contiguous") => {
                        Error::Unsupported(other.to_string())
                    }
                    Err(other) => Error::Failed(other.to_string()),
                })
            })
        });
    let report = hunt("candle").run(&kernels).unwrap();
    println!("{report}");
    assert!(report.passed());
}
