//! The readers of tensor files must not panic on any bytes.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for extension in ["npy", "npz", "pt", "pb", "safetensors"] {
        let path = std::env::temp_dir().join(format!("opdiff-fuzz-{}.{extension}", std::process::id()));
        std::fs::write(&path, bytes).unwrap();
        opdiff::internal::read_tensor(&path);
        std::fs::remove_file(path).unwrap();
    }
});
