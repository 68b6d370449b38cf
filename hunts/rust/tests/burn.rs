//! burn's CPU backend, Flex, under opdiff.

use burn_tensor::ops::{AttentionModuleOptions, AvgPoolOptions, ConvOptions, MaxPoolOptions, PadMode};
use burn_tensor::{Device, IndexingUpdateOp, Int, Tensor, TensorData, activation, module};
use opdiff::{Allowance, Attributes, Error, Kernels, Operands, Operator};
use opdiff_hunts::{Dense, each_axis, hunt, offered_if, store};

/// burn's ranks are constants, so an operator of any rank gets leading axes of one up to this.
const ANY: usize = 6;

type Result<T> = std::result::Result<T, Error>;
type Kernel = fn(&Call) -> Result<Vec<TensorData>>;

struct Call<'a>(&'a Attributes, &'a [opdiff::View<'a>]);

impl Call<'_> {
    fn data<T: opdiff::Element + burn_tensor::Element, const D: usize>(
        &self,
        n: usize,
    ) -> Result<(TensorData, [usize; D])> {
        let Dense { values, shape, axes } = Dense::<T>::of(&self.1[n])?;
        offered_if(shape.len() <= D && !values.is_empty(), "too many axes, or empty")?;
        let added = D - shape.len();
        let axes = std::array::from_fn(|axis| axis.checked_sub(added).map_or(axis, |own| axes[own] + added));
        Ok((TensorData::new(values, [vec![1; added], shape].concat()), axes))
    }

    fn x<const D: usize>(&self, n: usize) -> Result<Tensor<D>> {
        self.data::<f32, D>(n).map(|(data, axes)| Tensor::<D>::from_data(data, &Device::flex()).permute(axes))
    }

    fn any(&self, n: usize) -> Result<Tensor<ANY>> {
        self.x(n)
    }

    fn optional<const D: usize>(&self, n: usize) -> Result<Option<Tensor<D>>> {
        (n < self.1.len()).then(|| self.x(n)).transpose()
    }

    fn index<const D: usize>(&self, n: usize) -> Result<Tensor<D, Int>> {
        self.data::<i64, D>(n)
            .map(|(data, axes)| Tensor::<D, Int>::from_data(data, &Device::flex()).permute(axes))
    }

    fn axis(&self) -> usize {
        self.0.axis("axis") + ANY - self.1[0].spec().rank()
    }

    fn axes(&self) -> Vec<usize> {
        self.0.axes("axes").iter().map(|axis| axis + ANY - self.1[0].spec().rank()).collect()
    }

    fn list<const N: usize>(&self, name: &str) -> [usize; N] {
        let size = &self.0.shape("x")[2..];
        each_axis(
            self.0,
            name,
            &if name == "stride" && !self.0.has(name) {
                self.list::<N>("kernel").to_vec()
            } else {
                size.to_vec()
            },
        )
    }

    fn conv<const N: usize>(&self) -> ConvOptions<N> {
        ConvOptions::new(
            self.list("stride"),
            self.list("padding"),
            self.list("dilation"),
            self.0.length("groups"),
        )
    }

    fn pads<const N: usize>(&self, before: &str, after: &str) -> [(usize, usize); N] {
        std::array::from_fn(|axis| (self.list::<N>(before)[axis], self.list::<N>(after)[axis]))
    }

    fn max_pool<const N: usize>(&self) -> MaxPoolOptions<N> {
        MaxPoolOptions {
            kernel_size: self.list("kernel"),
            stride: self.list("stride"),
            padding: self.pads("padding", "padding"),
            dilation: self.list("dilation"),
            ceil_mode: self.0.flag("ceil_mode"),
        }
    }

    fn avg_pool<const N: usize>(&self) -> AvgPoolOptions<N> {
        AvgPoolOptions {
            kernel_size: self.list("kernel"),
            stride: self.list("stride"),
            padding: self.pads("pad_before", "pad_after"),
            count_include_pad: !self.0.flag("exclude_padding"),
            ceil_mode: self.0.flag("ceil_mode"),
        }
    }

    fn pad(&self, mode: PadMode) -> Result<Tensor<ANY>> {
        let pads = self.0.ints("padding");
        offered_if(pads.iter().all(|&pad| pad >= 0), "it does not crop")?;
        Ok(self.any(0)?.pad(
            pads.chunks(2).rev().map(|pair| (pair[0] as usize, pair[1] as usize)).collect::<Vec<_>>(),
            mode,
        ))
    }
}

/// Kernels from expressions that give one tensor each.
macro_rules! kernels {
    ($call:ident; $($name:literal => $($output:expr),+;)*) => {
        &[$(($name, |$call| Ok(vec![$($output.into_data()),+]))),*]
    };
}

const KERNELS: &[(&str, Kernel)] = kernels! { c;
    "relu" => activation::relu(c.any(0)?);
    "sigmoid" => activation::sigmoid(c.any(0)?);
    "tanh" => c.any(0)?.tanh();
    "silu" => activation::silu(c.any(0)?);
    "gelu" => (if c.0.word("approximate") == "tanh" { activation::gelu_approximate } else { activation::gelu })(c.any(0)?);
    "exp" => c.any(0)?.exp();
    "log" => c.any(0)?.log();
    "sqrt" => c.any(0)?.sqrt();
    "add" => c.any(0)? + c.any(1)?;
    "subtract" => c.any(0)? - c.any(1)?;
    "multiply" => c.any(0)? * c.any(1)?;
    "divide" => c.any(0)? / c.any(1)?;
    "maximum" => c.any(0)?.max_pair(c.any(1)?);
    "less" => c.any(0)?.lower(c.any(1)?).int();
    "equal" => c.any(0)?.equal(c.any(1)?).int();
    "matmul" => c.any(0)?.matmul(c.any(1)?);
    "softmax" => activation::softmax(c.any(0)?, c.axis());
    "log_softmax" => activation::log_softmax(c.any(0)?, c.axis());
    "layer_norm" => module::layer_norm(c.any(0)?, c.x(1)?, Some(c.x(2)?), c.0.float("eps"));
    "cumsum" => c.any(0)?.cumsum(c.axis());
    "scatter_add" => c.any(0)?.scatter(c.axis(), c.index(1)?, c.any(2)?, IndexingUpdateOp::Add);
    "reduce_sum" => c.any(0)?.sum_dims(&c.axes());
    "reduce_mean" => c.any(0)?.mean_dims(&c.axes());
    "reduce_max" => c.any(0)?.max_dims(&c.axes());
    "argmax" => c.any(0)?.argmax(c.axis());
    "constant_pad" => c.pad(PadMode::Constant(c.0.float("value") as f32))?;
    "reflection_pad" => c.pad(PadMode::Reflect)?;
    "conv1d" => module::conv1d(c.x(0)?, c.x(1)?, c.optional(2)?, c.conv::<1>());
    "conv2d" => module::conv2d(c.x(0)?, c.x(1)?, c.optional(2)?, c.conv::<2>());
    "conv3d" => module::conv3d(c.x(0)?, c.x(1)?, c.optional(2)?, c.conv::<3>());
    "max_pool1d_with_argmax" => module::max_pool1d(c.x(0)?, c.max_pool()), module::max_pool1d_with_indices(c.x(0)?, c.max_pool()).1;
    "max_pool2d_with_argmax" => module::max_pool2d(c.x(0)?, c.max_pool()), module::max_pool2d_with_indices(c.x(0)?, c.max_pool()).1;
    "adaptive_avg_pool2d" => module::adaptive_avg_pool2d(c.x(0)?, c.list("output_size"));
    "adaptive_avg_pool3d" => module::adaptive_avg_pool3d(c.x(0)?, c.list("output_size"));
    "pool2d" => {
        offered_if(c.0.word("kind") == "avg", "the maximum is checked with its indices")?;
        module::avg_pool2d(c.x(0)?, c.avg_pool())
    };
    "avg_pool2d_backward" => {
        let AvgPoolOptions { kernel_size, stride, padding, count_include_pad, ceil_mode } = c.avg_pool();
        offered_if(padding.iter().all(|(before, after)| before == after), "it pads both sides alike")?;
        let padding = padding.map(|pair| pair.0);
        module::avg_pool2d_backward(c.x(1)?, c.x(0)?, kernel_size, stride, padding, count_include_pad, ceil_mode)
    };
    "attention" => {
        let [g, l, s] = ["g", "l", "s"].map(|name| c.0.length(name));
        // Its causal mask ends at the last key, and PyTorch's starts at the first.
        offered_if(g == 1 && (l == s || !c.0.flag("causal")), "no grouped heads, and another causal mask")?;
        let scale = c.0.has("scale").then(|| c.0.float("scale"));
        let options = AttentionModuleOptions { scale, softcap: None, is_causal: c.0.flag("causal") };
        module::attention(c.x(0)?, c.x(1)?, c.x(2)?, None, c.optional(3)?, options)
    };
};

#[test]
fn burn_has_only_its_known_faults() {
    let start = Kernels::new().allow(Allowance::NanPayload).allow(Allowance::Ties);
    let kernels = KERNELS.iter().fold(start, |kernels, &(name, kernel)| {
        kernels.with_operator(&Operator::built_in(name).unwrap(), move |call, mut operands: Operands| {
            let mut results = kernel(&Call(call, &operands.inputs))?.into_iter().zip(&mut operands.outputs);
            results.try_for_each(|(y, output)| store(output, &y.shape(), y.iter::<f64>().collect()))
        })
    });
    let report = hunt("burn").run(&kernels).unwrap();
    println!("{report}");
    assert!(report.passed());
}
