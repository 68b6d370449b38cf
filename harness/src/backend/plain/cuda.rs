//! Lends the worker's buffers to a CUDA device. They are mapped, not copied, so the device meets their guard pages too.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use opdiff_contract::Error;

/// `CU_MEMHOSTREGISTER_DEVICEMAP`.
const DEVICE_MAP: c_uint = 2;
/// `CUDA_ERROR_MISALIGNED_ADDRESS`.
const MISALIGNED: c_int = 716;

pub struct Driver {
    /// The model of device 0.
    pub device: String,
    /// Its primary context, which the runtime API uses too.
    context: usize,
    set_current: unsafe extern "C" fn(usize) -> c_int,
    register: unsafe extern "C" fn(*mut c_void, usize, c_uint) -> c_int,
    device_pointer: unsafe extern "C" fn(*mut i64, *mut c_void, c_uint) -> c_int,
    unregister: unsafe extern "C" fn(*mut c_void) -> c_int,
    synchronize: unsafe extern "C" fn() -> c_int,
    explain: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
    _library: Library,
}

fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: each name is read with the type that `cuda.h` gives it, and the library outlives the pointer.
    Ok(*unsafe { library.get::<T>(name) }.with_context(|| format!("libcuda.so.1 has no {name}"))?)
}

impl Driver {
    pub fn open() -> Result<Self> {
        // SAFETY: loading the driver runs only its own initialisation.
        let library =
            unsafe { Library::new("libcuda.so.1") }.context("a CUDA function needs NVIDIA's driver")?;
        let init: unsafe extern "C" fn(c_uint) -> c_int = symbol(&library, "cuInit")?;
        let get_device: unsafe extern "C" fn(*mut c_int, c_int) -> c_int = symbol(&library, "cuDeviceGet")?;
        let retain: unsafe extern "C" fn(*mut usize, c_int) -> c_int =
            symbol(&library, "cuDevicePrimaryCtxRetain")?;
        let get_name: unsafe extern "C" fn(*mut [u8; 256], c_int, c_int) -> c_int =
            symbol(&library, "cuDeviceGetName")?;
        let (mut device, mut context, mut name) = (0, 0, [0; 256]);
        // SAFETY: the driver writes only through the pointers, which are to locals of the right size.
        let statuses = unsafe {
            [
                init(0),
                get_device(&mut device, 0),
                retain(&mut context, device),
                get_name(&mut name, 256, device),
            ]
        };
        let error = statuses.into_iter().find(|&status| status != 0);
        ensure!(error.is_none(), "CUDA device 0 cannot be opened: error {}", error.unwrap_or(0));
        Ok(Self {
            device: CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned(),
            context,
            set_current: symbol(&library, "cuCtxSetCurrent")?,
            register: symbol(&library, "cuMemHostRegister_v2")?,
            device_pointer: symbol(&library, "cuMemHostGetDevicePointer_v2")?,
            unregister: symbol(&library, "cuMemHostUnregister")?,
            synchronize: symbol(&library, "cuCtxSynchronize")?,
            explain: symbol(&library, "cuGetErrorString")?,
            _library: library,
        })
    }

    fn describe(&self, error: c_int) -> String {
        let mut text = std::ptr::null();
        // SAFETY: where it succeeds, the driver has pointed `text` at a string constant.
        let text = unsafe { ((self.explain)(error, &mut text) == 0).then(|| CStr::from_ptr(text)) };
        format!("CUDA error {error}: {}", text.unwrap_or(c"unknown").to_string_lossy())
    }

    /// Makes the `call` with the device's addresses of `buffers`, each a start and a length, and waits for the device.
    pub(super) fn with_mapped(
        &self,
        buffers: &[(*mut u8, usize)],
        call: &dyn Fn(&[i64]) -> i32,
    ) -> Result<i32, Error> {
        let (mut addresses, mut mapped) = (vec![0; buffers.len()], Vec::new());
        // SAFETY: the context was retained, and is never released.
        let mut status = unsafe { (self.set_current)(self.context) };
        for (&(start, len), address) in buffers.iter().zip(&mut addresses).filter(|each| each.0.1 > 0) {
            // SAFETY: the buffer is the caller's for this whole function, which unregisters it before it returns.
            unsafe {
                status = if status == 0 { (self.register)(start.cast(), len, DEVICE_MAP) } else { break };
                mapped.extend((status == 0).then_some(start));
                status = if status == 0 { (self.device_pointer)(address, start.cast(), 0) } else { break };
            }
        }
        let result = (status == 0).then(|| call(&addresses));
        // SAFETY: this takes no argument, and a context is current.
        if let fault @ 1.. = unsafe { (self.synchronize)() } {
            // The context is lost, and only a new worker gets another.
            eprintln!("the device stopped with {}", self.describe(fault));
            if fault == MISALIGNED {
                eprintln!("a function that needs aligned tensors says so with the setting `aligned`");
            }
            std::process::abort();
        }
        for start in mapped {
            // SAFETY: it was registered above, and the device is done with it.
            unsafe { (self.unregister)(start.cast()) };
        }
        result.ok_or_else(|| {
            Error::Unsupported(format!("the device cannot map host memory: {}", self.describe(status)))
        })
    }
}
