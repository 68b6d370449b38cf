//! The command line of a worker for Python kernels. It carries its own source, so it needs no package.

use std::ffi::OsString;

use serde_json::json;

use crate::operator::{Operator, Registry};

macro_rules! modules {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../python/opdiff/_worker/", $name, ".py")))),*]
    };
}

/// Each imports only from those before it.
const MODULES: [(&str, &str); 7] =
    modules!["memory", "arrays", "allocations", "tensors", "calls", "serve", "files"];

const START: &str = "\
import json, sys, types
sys.path[:] = filter(None, sys.path)  # `python -c` would let any file in the current folder shadow a library.
sys.modules['opdiff_worker'] = types.ModuleType('opdiff_worker')
for name, source in json.loads(sys.argv[1]):
    module = sys.modules[f'opdiff_worker.{name}'] = types.ModuleType(f'opdiff_worker.{name}')
    module.__package__ = 'opdiff_worker'
    exec(compile(source, '<opdiff>', 'exec'), vars(module))
module.main(json.loads(sys.argv[2]), *sys.argv[3:])";

/// The interpreter's arguments for a kernel in the file at `path`, or with this `source` if there is one.
pub fn arguments(path: &str, source: &str, device: &str) -> Vec<OsString> {
    let names = |is_wanted: fn(&Operator) -> bool| {
        Registry::in_use().iter().filter(|op| is_wanted(op)).map(Operator::name).collect::<Vec<_>>()
    };
    let ops = json!({
        "typed": names(|op| op.definition().is_typed()),
        "others": names(|op| !op.definition().is_typed()),
        "defined": names(|op| !op.is_built_in()),
    });
    ["-c", START, &json!(MODULES).to_string(), &ops.to_string(), path, source, device].map(Into::into).into()
}
