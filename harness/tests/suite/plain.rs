//! C functions that know nothing of opdiff, and the kernels that `opdiff list` gives to start from.

use crate::{Folder, Ran, catalogue, findings};

const RMS: &str = "void rms(const float *x, const float *w, float *y, long rows, long d)";
const RMS_BODY: &str = "{
    for (long row = 0; row < rows; row++, x += d, y += d) {
        float sum = 0;
        for (long i = 0; i < d; i++) sum += x[i] * x[i];
        for (long i = 0; i < d; i++) y[i] = x[i] / sqrtf(sum / d + 1e-5f) * w[i];
    }
}";

fn built(prototype: &str, body: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(&format!(
        "#include <math.h>\n#include <stdint.h>\ntypedef void *cudaStream_t;\n{prototype} {body}"
    ));
    folder
}

fn fuzz(call: &str, prototype: &str) -> String {
    format!("opdiff fuzz --backend 'lib:kernel.so#{call}: {prototype}' --seed 1 --cases 200 --shrink-time 1s")
}

#[track_caller]
fn passes_every_case(call: &str, prototype: &str, body: &str) -> Ran {
    built(prototype, body).sh(&fuzz(call, prototype)).exits(0).says("200 checked, 0 unsupported")
}

#[test]
fn a_plain_function_is_checked_between_guard_pages() {
    passes_every_case("rms_norm eps=1e-5", RMS, RMS_BODY)
        .says("rms(x, w = weight, y = out, rows, d)")
        .says("guard pages");
    built(RMS, RMS_BODY).sh(&fuzz("rms_norm eps=1e-6", RMS)).exits(1).says("outside its bound");
    let reads_on = RMS_BODY.replace(
        "i < d; i++) sum += x[i] * x[i]",
        "i <= d; i++) { float v = ((volatile float *)x)[i]; if (i < d) sum += v * v; }",
    );
    let folder = built(RMS, &reads_on);
    let report = folder.report(&fuzz("rms_norm eps=1e-5", RMS), 1);
    assert_eq!(findings(&report)[0]["kind"], "crash");
    folder
        .sh(findings(&report)[0]["repeats"].as_array().map_or("false", |lines| lines[0].as_str().unwrap()))
        .exits(1);
}

#[test]
fn parameters_are_matched_by_name_and_else_by_order() {
    // The output comes first, the lengths are in another order than the signature's, and there is no batch.
    let prototype =
        "int gemm(double *c, int N, int M, int K, const double *restrict lhs, const double *restrict rhs)";
    let body = "{ for (int i = 0; i < M * N; i++) { c[i] = 0; for (int k = 0; k < K; k++) c[i] += lhs[i / N * K + k] * rhs[k * N + i % N]; } return 0; }";
    passes_every_case("matmul", prototype, body).says("batch 1");
    built(prototype, "{ return 7; }").sh(&fuzz("matmul", prototype)).exits(1).says("status 7");

    let body = "{ for (long i = 0; i < rows * cols; i++) y[i] = x[i] + (i % cols ? y[i - 1] : 0); }";
    passes_every_case(
        "cumsum",
        "void scan(const float x[], float y[], unsigned long rows, long int cols)",
        body,
    );

    // Floats among the integers, and a list value by value.
    let prototype = "void pad(const float *x, float value, float *y, int x_0, int x_1, int padding_0, int padding_1, int out_1)";
    let body = "{ for (long i = 0; i < (long)x_0 * out_1; i++) { int at = i % out_1 - padding_0; y[i] = at < 0 || at >= x_1 ? value : x[i / out_1 * x_1 + at]; } }";
    passes_every_case("constant_pad", prototype, body);
}

#[test]
fn a_convolution_takes_its_many_integers_and_its_channels_last() {
    let prototype = "void conv(const float *x, const float *weight, const float *bias, float *y, int c, int m, int h, int w, \
                     int kh, int kw, int stride_0, int stride_1, int padding, int out_2, int out_3)";
    let body = "{ for (int i = 0; i < out_2; i++) for (int j = 0; j < out_3; j++) for (int f = 0; f < m; f++) {
        float sum = bias[f];
        for (int a = 0; a < kh; a++) for (int b = 0; b < kw; b++) for (int k = 0; k < c; k++) {
            int r = i * stride_0 - padding + a, s = j * stride_1 - padding + b;
            if (r >= 0 && r < h && s >= 0 && s < w) sum += x[(r * w + s) * c + k] * weight[((f * kh + a) * kw + b) * c + k];
        }
        *y++ = sum;
    } }";
    passes_every_case("conv2d n=1 channels-last", prototype, body);
    built(prototype, body).sh(&fuzz("conv2d n=1", prototype)).exits(1);
}

#[test]
fn a_prototype_that_does_not_fit_is_refused_with_the_reason() {
    let folder = built(RMS, RMS_BODY);
    for (call, prototype, reason) in [
        ("rms_nrm", RMS, "did you mean"),
        ("rms_norm epsilon=1", RMS, "epsilon"),
        ("rms_norm eps=big", RMS, "eps=big"),
        ("rms_norm gpu", RMS, "cuda"),
        ("rms_norm", "rms", "write it as in C"),
        ("rms_norm", &RMS.replace("rms", "other"), "exports no other"),
        ("rms_norm", &RMS.replace("void", "__global__ void"), "needs a launch"),
        ("rms_norm", &RMS.replace("void", "float"), "must return nothing"),
        ("rms_norm", &RMS.replace("const float *w, ", ""), "the tensors of rms_norm are x, weight, out"),
        (
            "rms_norm",
            &RMS.replace("const float *w", "const double *w"),
            "w points at double, but weight is f32",
        ),
        ("rms_norm", &RMS.replace("float", "uint16_t"), "dtype=bf16"),
        ("rms_norm", &RMS.replace("float *y", "tensor y"), "the type tensor is unknown"),
        ("rms_norm", &RMS.replace(", long d", ""), "not told the length d"),
        ("rms_norm", &RMS.replace("long d", "long d, float epsilon"), "nothing is left for epsilon"),
        ("rms_norm", &RMS.replace("long d", "long d, int eps"), "eps is no integer"),
        ("top_k", "void rms(const float *x, float *y, long *at, long n)", "k has no default"),
        ("pool3d", RMS, "needs opdiff.h"),
    ] {
        folder.sh(&fuzz(call, prototype)).exits(2).says(reason);
    }
}

/// This stands in for the driver, so that no GPU is needed. Its device addresses are the host's with a high bit set.
const DRIVER: &str = "#include <stdint.h>
#include <stdlib.h>
#include <string.h>
int mapped, fault;
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int n) { return *device = 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &mapped; return 0; }
int cuDeviceGetName(char *name, int len, int device) { return !strcpy(name, getenv(\"MODEL\")); }
int cuGetErrorString(int error, const char **text) { return !(*text = error == 700 ? \"illegal\" : 0); }
int cuCtxSetCurrent(void *context) { return context != &mapped; }
int cuMemHostRegister_v2(void *start, uint64_t len, unsigned flags) { return !len || flags != 2 || ++mapped > 2; }
int cuMemHostGetDevicePointer_v2(uint64_t *address, void *start, unsigned flags) { *address = (uint64_t)start | 1ull << 55; return 0; }
int cuMemHostUnregister(void *start) { return --mapped < 0; }
int cuCtxSynchronize(void) { return fault; }";

const ROOT: &str = "void root(const float *x, float *y, long n, cudaStream_t stream)";

/// A square root on that driver, after this statement.
fn on_a_device(statement: &str) -> Folder {
    let on_host = "x = (float *)((uint64_t)x ^ 1ull << 55), y = (float *)((uint64_t)y ^ 1ull << 55);";
    let body =
        format!("{{ extern int fault; {on_host} {statement} while (n-- && !stream) y[n] = sqrtf(x[n]); }}");
    let build = "cc -shared -fPIC driver.c -o libcuda.so.1 && cc -shared -fPIC kernel.c -o kernel.so -lm -L. -l:libcuda.so.1";
    let folder = built(ROOT, &body);
    folder.write("driver.c", DRIVER).sh(build).exits(0);
    folder
}

#[test]
fn a_cuda_function_gets_device_addresses_and_its_faults_are_findings() {
    let run = |statement, call| {
        on_a_device(statement).sh(&format!("MODEL=A LD_LIBRARY_PATH=. {}", fuzz(call, ROOT)))
    };
    run("", "sqrt").exits(0).says("200 checked");
    run("if (n > 32) fault = 700;", "sqrt").exits(1).says("CUDA error 700: illegal");
    let in_vectors = "if (((uint64_t)x | (uint64_t)y) % 64) fault = 716;";
    run(in_vectors, "sqrt").exits(1).says("CUDA error 716: unknown").says("the setting `aligned`");
    run(in_vectors, "sqrt aligned").exits(0).says("200 checked, 0 unsupported").says("aligned tensors");
}

#[test]
fn a_baseline_from_another_cuda_device_is_refused() {
    let folder = on_a_device("");
    folder.write("one.json", r#"{"op": "sqrt", "inputs": [{"dtype": "f32", "shape": [64]}]}"#);
    let bench = format!("LD_LIBRARY_PATH=. opdiff bench one.json --backend 'lib:kernel.so#sqrt: {ROOT}'");
    folder.sh(&format!("MODEL=A {bench} --json old.json | grep % | tr -s ' '")).exits(0).says(" - 1.00");
    folder
        .sh(&format!("MODEL=B {bench} --baseline old.json"))
        .exits(2)
        .says(r#"measured on "A", but this run is on "B""#);
}

#[test]
fn an_aligned_function_still_meets_guards_and_declines_other_cases() {
    let prototype = "void root(const float *x, float *y, long n)";
    let past = |reads: usize, writes: usize| {
        let body = format!(
            "{{ if (n) ((volatile const float *)x)[n - 1 + {reads}]; for (long i = 0; i < n + {writes} * !!n; i++) y[i] = sqrtf(x[i % n]); }}"
        );
        built(prototype, &body)
    };
    let command = fuzz("sqrt aligned", prototype);
    past(1, 0).sh(&command).exits(1).says("[crash]").says("only with: guard page after");
    past(0, 1).sh(&command).exits(1).says("past the end of output 0");
    let case = r#"{"op": "sqrt", "inputs": [{"dtype": "f32", "shape": [4], "offset": 1}]}"#;
    let replay = format!("opdiff replay one.json --backend 'lib:kernel.so#sqrt aligned: {prototype}'");
    past(0, 0).write("one.json", case).sh(&replay).exits(2).says("it takes only aligned tensors");
}

#[test]
fn the_c_stub_of_every_operator_builds_and_runs_as_its_comment_says() {
    let folder = Folder::new();
    for op in catalogue().iter().map(String::as_str).chain(["pool3d"]) {
        let commands = "sed -n '1,2s|^// ||p' mine.c | sed 's/-O2/-Werror/; s/opdiff fuzz/& --jobs 1 --seed 1 --cases 3/'";
        let ran = folder.sh(&format!("opdiff list {op} --stub c > mine.c && {commands} | sh -e"));
        // The stub itself declines, so each call has come through to it.
        ran.exits(2).says(if op == "pool3d" { "3 unsupported" } else { "(3): the function's own status" });
    }
}

macro_rules! rust_stubs {
    ($($op:ident)*) => {
        $(#[allow(unused, reason = "a stub does not use its inputs yet")]
        mod $op {
            include!(concat!("stubs/", stringify!($op), ".txt"));
        })*

        #[test]
        fn the_rust_stubs_are_those_that_compile_here() {
            $(let printed = Folder::new().sh(concat!("opdiff list --stub rust ", stringify!($op))).exits(0).text;
            assert_eq!(printed, include_str!(concat!("stubs/", stringify!($op), ".txt")));)*
        }
    };
}
rust_stubs!(attention max_pool2d_with_argmax pool3d);

#[test]
#[ignore = "needs Python"]
fn a_python_stub_runs() {
    for op in ["attention", "relu", "pool3d"] {
        let line = format!(
            "opdiff list {op} --stub python > mine.py && opdiff fuzz --backend py:mine.py --dtype f32 --cases 20"
        );
        Folder::new().sh(&line).exits(2).says("(20): return the result here");
    }
}
