//! Tensor files as other libraries write them.

use std::fs;

use crate::Folder;

fn written_by_the_libraries() -> Folder {
    let folder = Folder::new();
    folder.sh("$OPDIFF_PYTHON $PACKAGE/tests/suite/dumps.py").exits(0);
    folder
}

fn load(folder: &Folder, file: &str) -> crate::Ran {
    folder.sh(&format!("opdiff run reduce_prod '{file}' --backend reference --out out"))
}

#[test]
#[ignore = "needs Python"]
fn every_dtype_and_view_loads_bit_for_bit() {
    let folder = written_by_the_libraries();
    let cases = folder.text("cases.jsonl").lines().count();
    assert!(cases > 100);
    folder.sh("opdiff replay cases.jsonl").exits(0).says(&format!("{cases} checked"));

    load(&folder, "code.pt").exits(0);
    assert!(!folder.path("made").exists());
    for (file, cause) in [
        ("2.pth", "holds 10 tensors; add #KEY"),
        ("int8-small.npz#y", r#"has no tensor "y"; add #KEY to the file name, with one of "other", "x""#),
        ("module.pt", "not a module"),
        ("legacy.pt", "before PyTorch 1.6"),
        ("sparse.pt", "only dense tensors"),
        ("conjugate.pt", "resolve_conj"),
    ] {
        load(&folder, file).exits(2).says(cause);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_damaged_file_is_refused_by_its_format_and_the_cause() {
    let folder = written_by_the_libraries();
    for (extension, format) in [
        ("npy", "NumPy array"),
        ("npz", "NumPy archive"),
        ("pt", "PyTorch file"),
        ("pb", "ONNX tensor"),
        ("safetensors", "safetensors file"),
    ] {
        let (name, whole) =
            (format!("bad.{extension}"), fs::read(folder.path(&format!("float32.{extension}"))).unwrap());
        load(folder.write(&name, &whole[..whole.len() - 30]), &name).exits(2).says(format).says("truncated");

        // A changed element is caught wherever there is a checksum.
        let elements = fs::read(folder.path("float32.npy")).unwrap().split_off(128);
        let mut changed = whole.clone();
        changed[whole.windows(elements.len()).position(|bytes| bytes == elements).unwrap()] ^= 1;
        let ran = load(folder.write(&name, changed), &name);
        if matches!(extension, "npz" | "pt") {
            ran.exits(2).says("checksum")
        } else {
            ran.exits(0)
        };

        // No changed byte may crash the reader. One run reads them all.
        let cases = (0..whole.len()).map(|at| {
            let (name, mut changed) = (format!("{at}.{extension}"), whole.clone());
            changed[at] ^= [0xff, 0x80, 0x01][at % 3];
            folder.write(&name, changed);
            format!("{{op: 'reduce_prod', inputs: {{file: '{name}'}}}}\n")
        });
        let ran = folder
            .write("changed.jsonl", cases.collect::<String>())
            .sh("opdiff replay changed.jsonl --backend reference");
        assert!(!ran.exits(2).says(format).text.contains("panicked"));
    }
}

#[test]
fn a_file_of_another_format_is_named_as_such() {
    let folder = Folder::new();
    for (file, message) in [
        ("x.npz", "x.npz: NumPy archive: not a zip archive"),
        ("x.pt", "x.pt: PyTorch file: not a zip archive"),
        ("x.pb", "x.pb: ONNX tensor: not a protobuf message"),
        ("x.dump", "only files that end in .npy, .npz"),
    ] {
        load(folder.write(file, "text".repeat(10)), file).exits(2).says(message);
    }
    // A raw dump may have any name.
    let raw = "{op: 'reduce_prod', inputs: {file: 'x.pt', dtype: 'u8', shape: 40}}";
    folder.write("raw.json", raw).sh("opdiff replay raw.json").exits(0);
}
