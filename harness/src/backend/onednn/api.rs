//! As much of oneDNN's C interface, version 3, as pooling needs.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::Library;
use opdiff_contract::Error;

type Handle = *mut c_void;
type Made = *mut Handle;
/// Along N, C, D, H and W, or along the last three. oneDNN reads no more than it is told the rank is.
type Dims = *const i64;

const CPU: c_int = 1;
const IN_ORDER: c_int = 1;
const INVALID_OR_UNIMPLEMENTED: [c_int; 2] = [2, 3];
const TRAINING: c_int = 64;
const INFERENCE: c_int = 96;
const QUERY_WORKSPACE: c_int = 135;
/// The source, the destination and the workspace.
const ARGUMENTS: [c_int; 3] = [1, 17, 64];

#[repr(C)]
struct Argument(c_int, Handle);

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        pub struct Api {
            $($name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Api {
            fn of(library: &'static Library) -> Result<Self> {
                // SAFETY: `dnnl.h` gives these names these types, and the library is never unloaded.
                Ok(Self { $($name: *unsafe { library.get(concat!("dnnl_", stringify!($name))) }?,)* })
            }
        }
    };
}

functions! {
    version() -> *const [c_int; 3];
    engine_create(Made, c_int, usize) -> c_int;
    engine_destroy(Handle) -> c_int;
    stream_create(Made, Handle, c_int) -> c_int;
    stream_wait(Handle) -> c_int;
    stream_destroy(Handle) -> c_int;
    memory_desc_create_with_strides(Made, c_int, Dims, c_int, Dims) -> c_int;
    memory_desc_get_size(Handle) -> usize;
    memory_desc_destroy(Handle) -> c_int;
    memory_create(Made, Handle, Handle, Handle) -> c_int;
    memory_set_data_handle(Handle, Handle) -> c_int;
    memory_destroy(Handle) -> c_int;
    pooling_forward_primitive_desc_create(Made, Handle, c_int, c_int, Handle, Handle, Dims, Dims, Dims, Dims, Dims, Handle) -> c_int;
    primitive_desc_query_md(Handle, c_int, c_int) -> Handle;
    primitive_desc_destroy(Handle) -> c_int;
    primitive_create(Made, Handle) -> c_int;
    primitive_execute(Handle, Handle, c_int, *const Argument) -> c_int;
    primitive_destroy(Handle) -> c_int;
}

/// Loads the library, and gives its version too.
pub fn load(file: &str) -> Result<(&'static Api, String)> {
    // SAFETY: the user has named this library, and a worker is there to contain it.
    let library = unsafe { Library::new(file) }.context("give the path of libdnnl, as onednn:FILE")?;
    let api = Box::leak(Box::new(Api::of(Box::leak(Box::new(library))).context("it is not oneDNN 3")?));
    // SAFETY: the version is a static struct that starts with these numbers.
    let [major, minor, patch] = unsafe { *(api.version)() };
    ensure!(major == 3, "it is oneDNN {major}, not 3");
    Ok((api, format!("oneDNN {major}.{minor}.{patch}")))
}

/// Along N, C, D, H and W.
pub struct Tensor {
    pub dtype: c_int,
    pub lens: [i64; 5],
    pub strides: [i64; 5],
}

#[derive(Clone, Copy)]
pub enum Kind {
    Max = 0x1ff,
    MeanWithPadding = 0x2ff,
    Mean = 0x3ff,
}

#[derive(Default)]
pub struct Windows {
    pub kernel: [i64; 3],
    pub stride: [i64; 3],
    /// The positions between two taps.
    pub gaps: [i64; 3],
    pub before: [i64; 3],
    pub after: [i64; 3],
}

/// Something that oneDNN has made, and the function that destroys it.
struct Owned(Handle, unsafe extern "C" fn(Handle) -> c_int);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it was made by the function that goes with this one, and is destroyed once.
        unsafe { self.1(self.0) };
    }
}

// SAFETY: oneDNN's objects may move between threads.
unsafe impl Send for Owned {}

pub struct Primitive {
    api: &'static Api,
    memories: Vec<Owned>,
    primitive: Owned,
    stream: Owned,
    /// It must be destroyed last.
    _engine: Owned,
    /// Of the source, the destination and the workspace.
    pub bytes: [usize; 3],
}

fn checked(status: c_int, step: &str) -> Result<(), Error> {
    match status {
        0 => Ok(()),
        _ if INVALID_OR_UNIMPLEMENTED.contains(&status) && step.contains("desc_create") => {
            Err(Error::Unsupported("oneDNN has no primitive for this call".into()))
        }
        _ => Err(Error::Failed(format!("dnnl_{step} returned {status}"))),
    }
}

impl Primitive {
    /// If it `keeps_taps`, the workspace gets the number of each maximum's tap.
    pub fn new(
        api: &'static Api,
        kind: Kind,
        tensors: &[Tensor; 2],
        windows: &Windows,
        keeps_taps: bool,
    ) -> Result<Self, Error> {
        macro_rules! make {
            ($create:ident($($argument:expr),*), $destroy:ident) => {{
                let mut handle = null_mut();
                // SAFETY: the handles are alive, and the lists are as long as the rank says.
                let status = unsafe { (api.$create)(&mut handle, $($argument),*) };
                checked(status, stringify!($create)).map(|()| Owned(handle, api.$destroy))
            }};
        }
        let engine = make!(engine_create(CPU, 0), engine_destroy)?;
        let [source, destination] = tensors.each_ref().map(|Tensor { dtype, lens, strides }| {
            make!(
                memory_desc_create_with_strides(5, lens.as_ptr(), *dtype, strides.as_ptr()),
                memory_desc_destroy
            )
        });
        let (source, destination, purpose) =
            (source?, destination?, if keeps_taps { TRAINING } else { INFERENCE });
        let [stride, kernel, gaps, before, after] =
            [&windows.stride, &windows.kernel, &windows.gaps, &windows.before, &windows.after]
                .map(|list| list.as_ptr());
        let plan = make!(
            pooling_forward_primitive_desc_create(
                engine.0,
                purpose,
                kind as c_int,
                source.0,
                destination.0,
                stride,
                kernel,
                gaps,
                before,
                after,
                null_mut()
            ),
            primitive_desc_destroy
        )?;
        // SAFETY: the plan is alive for as long as its workspace's description is used.
        let all =
            [source.0, destination.0, unsafe { (api.primitive_desc_query_md)(plan.0, QUERY_WORKSPACE, 0) }];
        let memories = all[..2 + usize::from(keeps_taps)]
            .iter()
            .map(|&own| make!(memory_create(own, engine.0, null_mut()), memory_destroy));
        Ok(Self {
            api,
            memories: memories.collect::<Result<_, _>>()?,
            primitive: make!(primitive_create(plan.0), primitive_destroy)?,
            stream: make!(stream_create(engine.0, IN_ORDER), stream_destroy)?,
            // SAFETY: each is a description, or null, which has no size.
            bytes: all.map(|own| unsafe { (api.memory_desc_get_size)(own) }),
            _engine: engine,
        })
    }

    /// # Safety
    /// The addresses must be those of the tensors that it was made for, and of a workspace of its size.
    pub unsafe fn run(&mut self, addresses: [*mut u8; 3]) -> Result<(), Error> {
        let Self { api, memories, primitive, stream, .. } = self;
        let arguments =
            [0, 1, 2].map(|n| Argument(ARGUMENTS[n], memories.get(n).map_or(null_mut(), |own| own.0)));
        // SAFETY: the handles are alive, and the caller promises the rest.
        unsafe {
            for (memory, address) in memories.iter().zip(addresses) {
                checked((api.memory_set_data_handle)(memory.0, address.cast()), "memory_set_data_handle")?;
            }
            let status =
                (api.primitive_execute)(primitive.0, stream.0, memories.len() as c_int, arguments.as_ptr());
            checked(status, "primitive_execute")?;
            checked((api.stream_wait)(stream.0), "stream_wait")
        }
    }
}
