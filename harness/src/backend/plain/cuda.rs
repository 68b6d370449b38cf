//! Lends the worker's buffers to a CUDA device. They are mapped, not copied, so the device meets their guard pages too.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use opdiff_contract::Error;

/// `CU_MEMHOSTREGISTER_DEVICEMAP`.
const DEVICE_MAP: c_uint = 2;

pub struct Driver {
    /// Device 0's primary context, which the runtime API uses too.
    context: usize,
    set_current: unsafe extern "C" fn(usize) -> c_int,
    register: unsafe extern "C" fn(*mut c_void, usize, c_uint) -> c_int,
    device_pointer: unsafe extern "C" fn(*mut i64, *mut c_void, c_uint) -> c_int,
    unregister: unsafe extern "C" fn(*mut c_void) -> c_int,
    synchronize: unsafe extern "C" fn() -> c_int,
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
        let (mut device, mut context) = (0, 0);
        // SAFETY: the driver writes only through the two pointers, which are to locals of the right size.
        let statuses = unsafe { [init(0), get_device(&mut device, 0), retain(&mut context, device)] };
        let error = statuses.into_iter().find(|&status| status != 0);
        ensure!(error.is_none(), "CUDA device 0 cannot be opened: error {}", error.unwrap_or(0));
        Ok(Self {
            context,
            set_current: symbol(&library, "cuCtxSetCurrent")?,
            register: symbol(&library, "cuMemHostRegister_v2")?,
            device_pointer: symbol(&library, "cuMemHostGetDevicePointer_v2")?,
            unregister: symbol(&library, "cuMemHostUnregister")?,
            synchronize: symbol(&library, "cuCtxSynchronize")?,
            _library: library,
        })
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
            eprintln!("the device stopped with CUDA error {fault}; 700 is an illegal address");
            std::process::abort();
        }
        for start in mapped {
            // SAFETY: it was registered above, and the device is done with it.
            unsafe { (self.unregister)(start.cast()) };
        }
        result.ok_or_else(|| {
            Error::Unsupported(format!("the device cannot map host memory: CUDA error {status}"))
        })
    }
}
