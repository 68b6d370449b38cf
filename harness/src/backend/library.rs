//! `lib:FILE.so`: kernels behind `include/opdiff.h`. They are only ever loaded into a worker.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{self, Path};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use libloading::Library;
use opdiff_contract::{DType, Error, Format, Operands, Plan, Spec};

use super::folder::{Flat, flatten};
use super::plain::PlainFunction;
use super::{InProcess, Kernels, status_error};
use crate::case::Allowance;

use crate::names;
use crate::operator::{Registry, Request};
use std::collections::BTreeSet;

#[repr(C)]
struct CTensor {
    dtype: i32,
    format: i32,
    rank: i64,
    shape: *const i64,
    strides: *const i64,
    data: *mut c_void,
}

#[repr(C)]
struct CAttr {
    name: *const c_char,
    count: i64,
    ints: *const i64,
    real: f64,
    text: *const c_char,
}

#[repr(C)]
struct CCall {
    size: usize,
    attr_count: usize,
    attrs: *const CAttr,
    input_count: usize,
    inputs: *mut CTensor,
    output_count: usize,
    outputs: *mut CTensor,
    plan: *mut c_void,
    message: *const c_char,
}

#[derive(Clone, Copy)]
struct Functions {
    plan: Option<unsafe extern "C" fn(*mut CCall, *mut u64) -> i32>,
    run: unsafe extern "C" fn(*mut CCall, *mut c_void, u64) -> i32,
    release: Option<unsafe extern "C" fn(*mut CCall)>,
    /// Whether a plan takes the tensors' addresses, and serves one run.
    is_single_use: bool,
}

/// `path` may end in `#` and a [plain function](super::plain).
pub fn load(path: &Path) -> Result<InProcess> {
    let split = path.to_str().filter(|_| !path.exists()).and_then(|text| text.split_once('#'));
    let (path, plain) = split.map_or((path, None), |(file, function)| (Path::new(file), Some(function)));
    let plain = plain.map(PlainFunction::open).transpose()?;
    // SAFETY: running the user's code is the point, and the worker is there to contain it. The library is
    // never unloaded, so its symbols stay valid.
    let library = unsafe { Library::new(path::absolute(path)?) }
        .context("build it with `cc -shared -fPIC`, and give its path")?;
    let library = &*Box::leak(Box::new(library));
    fn symbol<T: Copy>(library: &Library, name: &str) -> Option<T> {
        // SAFETY: the header gives each of these names the type that it is read as.
        unsafe { library.get::<T>(name) }.ok().map(|symbol| *symbol)
    }
    let text = |name: &str| {
        // SAFETY: the header declares these as strings.
        symbol(library, name).map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
    };
    let words = |name: &str| {
        text(name)
            .unwrap_or_default()
            .replace(',', " ")
            .split_whitespace()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };

    // SAFETY: the header declares these as ints.
    let is_set = |name| symbol::<*const c_int>(library, name).is_some_and(|flag| unsafe { *flag } != 0);
    let (is_single_use, is_for_one_thread) = (is_set("opdiff_single_use"), is_set("opdiff_one_thread"));
    let mut kernels = Kernels::new();
    if let Some(plain) = &plain {
        let name = plain.symbol();
        let address = symbol(library, name)
            .with_context(|| format!("it exports no {name}; in C++ and CUDA, declare it `extern \"C\"`"))?;
        kernels = plain.kernels(address);
    }
    for op in Registry::in_use().iter().filter(|_| plain.is_none()) {
        let name = format!("opdiff_{}", op.name());
        let Some(run) = symbol(library, &name) else { continue };
        let functions = Functions {
            plan: symbol(library, &format!("{name}_plan")),
            run,
            release: symbol(library, &format!("{name}_release")),
            is_single_use,
        };
        kernels = kernels.with_planner(op.name(), move |request| CPlan::plan(functions, request));
    }
    for word in words("opdiff_allow") {
        kernels = kernels.allow(Allowance::parse(&word).context("opdiff_allow")?);
    }
    let mut backend = kernels.backend();
    backend.about.other_functions = other_functions(path);
    ensure!(
        !backend.about.ops.is_empty(),
        anyhow!(
            "it exports none of the functions opdiff_OPERATOR; include opdiff.h, which `opdiff header` prints, or name a plain function as `opdiff list OPERATOR --stub c` shows{}",
            backend.about.warnings().iter().map(|warning| format!("; {warning}")).collect::<String>()
        )
    );
    let dtypes = words("opdiff_dtypes")
        .iter()
        .map(|word| names::dtype(word))
        .collect::<Result<Vec<_>>>()
        .context("opdiff_dtypes")?;
    backend.about.ops.values_mut().for_each(|declared| declared.clone_from(&dtypes));
    backend.about.version = text("opdiff_version");
    backend.about.device = text("opdiff_device");
    backend.threads_share_plans = false;
    // The first release's header made no mention of threads.
    let was_told = plain.is_some() || symbol::<*const c_int>(library, "opdiff_header_version").is_some();
    backend.about.abilities.concurrent = was_told && !is_for_one_thread && backend.about.device.is_none();
    // A device's kernel copies a whole tensor, gaps and all.
    backend.about.abilities.sparse = backend.about.device.is_none();
    backend.about.abilities.in_place = words("opdiff_in_place");
    backend.about.abilities.aligned = is_set("opdiff_aligned");
    plain.iter().for_each(|plain| plain.declare(&mut backend.about));
    Ok(backend)
}

/// The names in a library that start as a kernel's do, but are none. A loader cannot list them, so they are
/// picked from the file's strings.
fn other_functions(path: &Path) -> Vec<String> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let names =
        bytes.split(|&byte| byte == 0).filter(|name| name.starts_with(b"opdiff_")).flat_map(str::from_utf8);
    let is_other = |name: &&str| {
        let op = name["opdiff_".len()..].trim_end_matches("_plan").trim_end_matches("_release");
        Registry::in_use().iter().all(|own| own.name() != op)
    };
    names.filter(is_other).map(str::to_owned).collect::<BTreeSet<_>>().into_iter().take(100).collect()
}

/// A call, and the memory that its pointers lead into, none of which moves while the call lives.
struct OwnedCall {
    call: CCall,
    _attrs: Vec<CAttr>,
    _tensors: Vec<CTensor>,
    _texts: Vec<CString>,
    _lists: Vec<Vec<i64>>,
}

// SAFETY: the pointers lead into memory that the call owns, or that the kernel keeps for it.
unsafe impl Send for OwnedCall {}

impl OwnedCall {
    fn new(request: &Request) -> Self {
        let (mut texts, mut lists) = (Vec::new(), Vec::new());
        let mut text = |text: String| {
            texts.push(CString::new(text).unwrap_or_default());
            texts[texts.len() - 1].as_ptr()
        };
        let mut list = |list: Vec<i64>| {
            lists.push(list);
            lists[lists.len() - 1].as_ptr()
        };
        let attr = |(name, value)| {
            let blank = CAttr { name: text(name), count: 0, ints: null(), real: 0.0, text: null() };
            match value {
                Flat::Ints(ints) => CAttr {
                    count: ints.len() as i64,
                    real: ints.first().map_or(0.0, |&n| n as f64),
                    ints: list(ints),
                    ..blank
                },
                Flat::Real(real) => CAttr { real, ..blank },
                Flat::Text(word) => CAttr { text: text(word), ..blank },
            }
        };
        let attrs: Vec<_> = flatten(&request.attrs()).into_iter().map(attr).collect();
        let tensor = |spec: &Spec| CTensor {
            dtype: DType::ALL.iter().take_while(|&&dtype| dtype != spec.dtype).count() as i32,
            format: Format::ALL.iter().take_while(|&&format| format != spec.format).count() as i32,
            rank: spec.rank() as i64,
            shape: list(spec.shape.iter().map(|&len| len as i64).collect()),
            strides: list(spec.strides.iter().map(|&stride| stride as i64).collect()),
            data: null_mut(),
        };
        let mut tensors: Vec<_> = request.inputs.iter().chain(&request.outputs).map(tensor).collect();
        let first = tensors.as_mut_ptr();
        let call = CCall {
            size: size_of::<CCall>(),
            attr_count: attrs.len(),
            attrs: attrs.as_ptr(),
            input_count: request.inputs.len(),
            inputs: first,
            output_count: request.outputs.len(),
            outputs: first.wrapping_add(request.inputs.len()),
            plan: null_mut(),
            message: null(),
        };
        Self { call, _attrs: attrs, _tensors: tensors, _texts: texts, _lists: lists }
    }

    fn result(&self, status: i32) -> Result<(), Error> {
        // SAFETY: the header asks for a string that outlives the function which sets it.
        let message = (!self.call.message.is_null())
            .then(|| unsafe { CStr::from_ptr(self.call.message) }.to_string_lossy());
        status_error(status.into(), message.as_deref().unwrap_or("no message"))
    }
}

/// Of the element at index zero of each input, and then of each output.
pub(super) fn addresses(operands: &mut Operands, in_place: bool) -> Vec<*mut u8> {
    let inputs = operands.inputs.iter().map(|view| view.as_ptr().cast_mut());
    let mut all: Vec<_> = inputs.chain(operands.outputs.iter_mut().map(|view| view.as_mut_ptr())).collect();
    if in_place {
        all[0] = all[operands.inputs.len()];
    }
    all
}

struct CPlan {
    functions: Functions,
    state: Mutex<State>,
}

struct State {
    owned: OwnedCall,
    in_place: bool,
    workspace_bytes: u64,
    phase: Phase,
}

#[derive(PartialEq)]
enum Phase {
    Unplanned,
    Planned,
    /// A plan for one use has had it.
    Spent,
}

impl State {
    fn point_at(&mut self, operands: &mut Operands) {
        let all = addresses(operands, self.in_place).into_iter();
        for (n, data) in all.enumerate().take(self.owned.call.input_count + self.owned.call.output_count) {
            // SAFETY: the outputs follow the inputs in one list that the call owns, and `n` is inside it.
            unsafe { (*self.owned.call.inputs.add(n)).data = data.cast() };
        }
    }

    fn plan(&mut self, functions: Functions) -> Result<(), Error> {
        if let Some(plan) = functions.plan {
            // SAFETY: the call is laid out as the header says.
            let status = unsafe { plan(&mut self.owned.call, &mut self.workspace_bytes) };
            self.owned.result(status)?;
        }
        self.phase = Phase::Planned;
        Ok(())
    }

    fn release(&mut self, functions: Functions) {
        if let (Some(release), Phase::Planned | Phase::Spent) =
            (functions.release, std::mem::replace(&mut self.phase, Phase::Unplanned))
        {
            // SAFETY: this is the call that was planned, and it is released once.
            unsafe { release(&mut self.owned.call) };
        }
    }
}

impl CPlan {
    fn plan(functions: Functions, request: &Request) -> Result<Box<dyn Plan>, Error> {
        let is_valid = request.valid().is_ok();
        if functions.plan.is_none() && !is_valid {
            return Err(Error::Unsupported("a kernel without a plan function takes only valid calls".into()));
        }
        let mut state = State {
            owned: OwnedCall::new(request),
            in_place: request.in_place,
            workspace_bytes: 0,
            phase: Phase::Unplanned,
        };
        // An invalid call never gets as far as having tensors.
        if !functions.is_single_use || !is_valid {
            state.plan(functions)?;
        }
        Ok(Box::new(Self { functions, state: Mutex::new(state) }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Plan for CPlan {
    fn prepare(&self, mut operands: Operands) -> Result<(), Error> {
        let mut state = self.state();
        if state.phase == Phase::Planned {
            return Ok(());
        }
        state.release(self.functions);
        state.point_at(&mut operands);
        state.plan(self.functions)
    }

    fn run(&self, mut operands: Operands) -> Result<(), Error> {
        let mut state = self.state();
        let (needed, given) = (state.workspace_bytes, operands.workspace.len() as u64);
        if needed > given {
            return Err(Error::Failed(format!(
                "asked for {given} bytes of workspace, and for the same call again {needed}"
            )));
        }
        state.point_at(&mut operands);
        if self.functions.is_single_use {
            state.phase = Phase::Spent;
        }
        // SAFETY: the call points at the operands of its request, and the workspace is as large as it says.
        let status = unsafe {
            (self.functions.run)(&mut state.owned.call, operands.workspace.as_mut_ptr().cast(), needed)
        };
        state.owned.result(status)
    }

    fn workspace_bytes(&self) -> usize {
        self.state().workspace_bytes as usize
    }
}

impl Drop for CPlan {
    fn drop(&mut self) {
        self.state().release(self.functions);
    }
}
