//! Kernels to start from. Each builds and runs as it is, and declines every call.

use opdiff_contract::DType;
use serde_json::Value;

use crate::backend::UNSUPPORTED;
use crate::backend::plain::type_name;
use crate::case::{Attribute, Form, Schema};
use crate::names::named;
use crate::operator::{Operator, Outline, Port, PortType};
use crate::text::listed;

named! {
    pub enum Language as "language" {
        Rust = "rust",
        C = "c",
        Python = "python",
    }
}

impl Language {
    pub fn stub(self, op: &Operator) -> String {
        let outline = op.definition().outline();
        let stub = Stub {
            op,
            name: op.name(),
            dtype: op.dtypes().iter().copied().find(|&own| own == DType::F32).unwrap_or(op.dtypes()[0]),
        };
        match (self, &outline) {
            (Self::Python, _) => stub.python(outline.as_ref()),
            (Self::Rust, Some(outline)) => stub.rust(outline),
            (Self::Rust, None) => stub.typed_rust(),
            (Self::C, Some(outline)) if !outline.outputs.is_empty() => stub.plain_c(outline),
            (Self::C, _) => stub.c_with_header(),
        }
    }
}

struct Stub<'a> {
    op: &'a Operator,
    name: &'a str,
    dtype: DType,
}

impl Stub<'_> {
    /// A line for each input, attribute and output, after a comment's `mark`.
    fn notes(&self, mark: &str) -> String {
        let outputs = self.op.definition().outline().into_iter().flat_map(|outline| outline.outputs);
        let all =
            self.op.definition().describe().into_iter().chain(outputs.map(|port| (port.name, port.written)));
        all.map(|(name, takes)| format!("{mark} {name}: {takes}\n")).collect()
    }

    /// The value that a stub is written for, where it cannot take every one: the default, or else the first choice.
    fn assumed(&self, attribute: &str) -> Value {
        let definition = self.op.definition();
        let mut choices = definition.choices(attribute).iter();
        let own = choices.clone().find(|choice| *choice == self.dtype.name());
        definition.default_of(attribute, self.dtype).or(own).or(choices.next()).cloned().unwrap_or_default()
    }

    fn dtype_of(&self, port: &Port) -> DType {
        match &port.dtype {
            PortType::OfCall => self.dtype,
            PortType::Fixed(dtype) => *dtype,
            PortType::OfAttribute(name) => serde_json::from_value(self.assumed(name)).unwrap_or(self.dtype),
        }
    }

    fn python(&self, outline: Option<&Outline>) -> String {
        let Self { name, dtype, .. } = self;
        let input =
            |port: &Port| format!("{}{}", port.name, if port.given_fact.is_some() { "=None" } else { "" });
        let inputs = outline.map_or("*inputs".into(), |outline| listed(outline.inputs.iter().map(input)));
        let attributes: String = self.op.attributes().iter().map(|own| format!("{}, ", own.name)).collect();
        let star = if outline.is_some() && !attributes.is_empty() { "*, " } else { "" };
        format!(
            "# opdiff fuzz --backend py:mine.py\n\nDTYPES = [\"{dtype}\"]\n\n\n\
             def {name}({inputs}, {star}{attributes}**_):\n{}    raise NotImplementedError(\"return the result here\")\n",
            self.notes("    #")
        )
    }

    fn rust(&self, outline: &Outline) -> String {
        let element = |port: &Port| match self.dtype_of(port) {
            DType::Bool => "opdiff::Bool".into(),
            half @ (DType::F16 | DType::BF16) => format!("opdiff::half::{half}"),
            other => other.to_string(),
        };
        let inputs = outline.inputs.iter().enumerate().map(|(n, port)| match port.given_fact {
            Some(_) => format!(
                "{} = operands.inputs.get({n}).map(|view| view.array::<{}>()).transpose()?",
                port.name,
                element(port)
            ),
            None => format!("{} = operands.inputs[{n}].array::<{}>()?", port.name, element(port)),
        });
        let axes = self.op.definition().axis_attributes();
        let attributes = self.op.attributes().iter().map(|Attribute { name, form, .. }| {
            let getter = match form {
                Form::Int if axes.iter().any(|own| own.0 == name) => "axis",
                Form::Int => "int",
                Form::Real => "float",
                Form::Flag => "flag",
                Form::Ints => "ints",
                Form::DType => return format!("{name} = call.dtype_of({name:?})"),
                Form::Quant => return format!("{name} = call.quantization({name:?})"),
                Form::Word(_) => "word",
            };
            match self.op.definition().default_of(name, self.dtype) {
                Some(Value::Null) => format!("{name} = call.has({name:?}).then(|| call.{getter}({name:?}))"),
                _ => format!("{name} = call.{getter}({name:?})"),
            }
        });
        let outputs = outline.outputs.iter().enumerate();
        let outputs = outputs
            .map(|(n, port)| format!("{} = operands.outputs[{n}].array::<{}>()?", port.name, element(port)));
        let lets: String =
            attributes.chain(inputs).chain(outputs).map(|line| format!("    let {line};\n")).collect();
        let name = self.name;
        format!(
            "use opdiff::{{Attributes, Error, Operands, Operator}};\n\n{}\
             fn {name}(call: &Attributes, mut operands: Operands) -> Result<(), Error> {{\n    \
             // A tensor of any other dtype is answered with `Error::Unsupported`.\n{lets}    \
             Err(Error::Unsupported(\"fill the output here\".into()))\n}}\n\n\
             fn main() {{\n    Operator::built_in({name:?}).unwrap().check({name});\n}}\n",
            self.notes("//")
        )
    }

    fn typed_rust(&self) -> String {
        let Self { name, dtype, .. } = self;
        let attributes: String = name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        format!(
            "use opdiff::ops::{attributes};\nuse opdiff::{{Error, Operands}};\n\n{}\
             fn {name}(attrs: &{attributes}, mut operands: Operands) -> Result<(), Error> {{\n    \
             // A tensor of any other dtype is answered with `Error::Unsupported`.\n    \
             let x = operands.inputs[0].array::<{dtype}>()?;\n    \
             Err(Error::Unsupported(\"fill operands.outputs here\".into()))\n}}\n\n\
             fn main() {{\n    opdiff::check({name});\n}}\n",
            self.notes("//")
        )
    }

    fn plain_c(&self, Outline { inputs, outputs, extents }: &Outline) -> String {
        let pointer =
            |prefix: &str, port: &Port| format!("{prefix}{} *{}", type_name(self.dtype_of(port)), port.name);
        let mut parameters: Vec<_> = inputs
            .iter()
            .map(|port| pointer("const ", port))
            .chain(outputs.iter().map(|port| pointer("", port)))
            .collect();
        parameters.extend(extents.iter().map(|extent| format!("int64_t {}", extent.name)));
        let (axes, mut settings) = (self.op.definition().axis_attributes(), String::new());
        for Attribute { name, form, .. } in self.op.attributes() {
            let is_optional = self.op.definition().default_of(name, self.dtype) == Some(&Value::Null);
            match form {
                _ if axes.iter().any(|own| own.0 == name) => {}
                Form::Ints if is_optional => {}
                Form::Ints if extents.iter().any(|extent| extent.is_group) => {
                    parameters.extend([0, 1].map(|at| format!("int64_t {name}_{at}")));
                }
                Form::Int | Form::Ints => parameters.push(format!("int64_t {name}")),
                Form::Real => parameters.push(format!("double {name}")),
                Form::Flag => parameters.push(format!("bool {name}")),
                Form::Word(_) => {
                    settings += &format!(" {name}={}", self.assumed(name).as_str().unwrap_or_default())
                }
                Form::DType | Form::Quant => {}
            }
        }
        let (name, prototype) = (self.name, format!("int my_{}({})", self.name, listed(parameters)));
        format!(
            "// cc -shared -fPIC -O2 mine.c -o mine.so -lm\n\
             // opdiff fuzz --backend 'lib:./mine.so#{name}{settings}: {prototype}'\n\
             #include <stdbool.h>\n#include <stdint.h>\n\n\
             // Tensors are packed in row-major order. A group of axes comes as the product of its lengths.\n{}\
             {prototype} {{\n    return {UNSUPPORTED}; // Unsupported. Fill the output, and return 0.\n}}\n",
            self.notes("//")
        )
    }

    fn c_with_header(&self) -> String {
        let Self { name, dtype, .. } = self;
        format!(
            "// opdiff header > opdiff.h && cc -shared -fPIC -O2 -I. mine.c -o mine.so -lm\n\
             // opdiff fuzz --backend lib:./mine.so --layout packed\n\
             #include \"opdiff.h\"\n\nconst char opdiff_dtypes[] = \"{dtype}\";\n\n{}\
             int32_t opdiff_{name}(opdiff_call *call, void *workspace, uint64_t workspace_bytes) {{\n    \
             return OPDIFF_UNSUPPORTED; // Fill call->outputs from call->inputs, and return OPDIFF_OK.\n}}\n",
            self.notes("//")
        )
    }
}
