/* opdiff.h: puts a C or C++ kernel under test.
 *
 *     cc -shared -fPIC -O2 mine.c -o mine.so
 *     opdiff fuzz --backend lib:./mine.so
 *
 * Define opdiff_<operator> for each operator you implement; the rest is optional. The library is
 * loaded into a worker process, so it may crash, hang and print. */
#ifndef OPDIFF_H
#define OPDIFF_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What each function returns. Any other number is a failure. */
enum {
    OPDIFF_OK = 0,
    OPDIFF_PARAM_NULLPTR = 161001, /* an input, an output or a required attribute is missing */
    OPDIFF_PARAM_INVALID = 161002, /* another rule is broken */
    OPDIFF_UNSUPPORTED = 169999    /* a valid call that this kernel does not offer */
};

enum {
    OPDIFF_F64, OPDIFF_F32, OPDIFF_F16, OPDIFF_BF16,
    OPDIFF_I8, OPDIFF_I16, OPDIFF_I32, OPDIFF_I64,
    OPDIFF_U8, OPDIFF_U16, OPDIFF_U32, OPDIFF_U64,
    OPDIFF_BOOL, OPDIFF_C64, OPDIFF_C128,
    OPDIFF_F8E5M2, OPDIFF_F8E4M3FN, OPDIFF_F8E8M0, OPDIFF_HIF8
};

enum { OPDIFF_ND, OPDIFF_NCDHW, OPDIFF_NCHW, OPDIFF_NDHWC };

/* This struct and the next are indexed as arrays, so they will never change. */
typedef struct {
    int32_t dtype;
    int32_t format;
    int64_t rank;
    const int64_t *shape;
    const int64_t *strides; /* in elements; negative and zero too, unless --layout says otherwise */
    void *data;             /* the element at index zero; NULL while planning, unless opdiff_single_use */
} opdiff_tensor;

/* Every attribute is there, with its default if the call gave none. A list is as the call gave it: one
 * value may stand for all axes, and an empty one for a default that depends on the call, as the default
 * "stride" stands for the kernel. opdiff_int and opdiff_stride give the effective value. A flag is one
 * integer, 0 or 1, and an axis may be negative. A quantization is two attributes, such as
 * "input_quant.scale" and "input_quant.zero_point". One that is null, such as "axes" for all axes, is
 * left out. An optional input, such as a bias, is there if input_count says so. */
typedef struct {
    const char *name;
    int64_t count; /* of ints */
    const int64_t *ints;
    double real;      /* a scale, or an "eps" */
    const char *text; /* a word such as "avg" or "i32"; otherwise NULL */
} opdiff_attr;

typedef struct {
    size_t size; /* of this struct; later releases may add fields at its end */
    size_t attr_count;
    const opdiff_attr *attrs;
    size_t input_count;
    const opdiff_tensor *inputs;
    size_t output_count;
    const opdiff_tensor *outputs;
    void *plan;          /* yours: what planning leaves here, running and releasing find */
    const char *message; /* yours: why you did not return OPDIFF_OK; it must outlive your function */
} opdiff_call;

/* For each operator, in CANN's two phases:
 *   _plan    (optional) validates the call from shapes alone, and says how much workspace it needs;
 *   the operator itself computes, and may be called many times for one plan;
 *   _release (optional) frees what a successful _plan made.
  * A plan is run more than once, unless opdiff_single_use is set: then _plan sees the addresses of a valid
 * call's tensors, and is called afresh, outside any timing, before each run.
 * Without _plan, a kernel sees only valid calls. The workspace starts at a multiple of 16 bytes. */
#define OPDIFF_EXPORT __attribute__((visibility("default")))
#define OPDIFF_DECLARE(op)                                                                   \
    OPDIFF_EXPORT int32_t opdiff_##op##_plan(opdiff_call *call, uint64_t *workspace_bytes);  \
    OPDIFF_EXPORT int32_t opdiff_##op(opdiff_call *call, void *workspace, uint64_t workspace_bytes); \
    OPDIFF_EXPORT void opdiff_##op##_release(opdiff_call *call);

/* `opdiff header` prints this file with a line for every built-in operator. */
OPDIFF_DECLARE(adaptive_max_pool3d)
OPDIFF_DECLARE(max_pool3d_with_argmax)
OPDIFF_DECLARE(pool3d)
OPDIFF_DECLARE(replication_pad)
OPDIFF_DECLARE(reduce_prod)
OPDIFF_DECLARE(less_equal)

/* Optional, each defined as an array: const char opdiff_allow[] = "rounding, ties"; */
OPDIFF_EXPORT extern const char opdiff_allow[];   /* the allowances that the kernels need */
OPDIFF_EXPORT extern const char opdiff_dtypes[];  /* dtypes that must not always be unsupported */
OPDIFF_EXPORT extern const char opdiff_version[]; /* shown in reports */
OPDIFF_EXPORT extern const char opdiff_device[];  /* the accelerator; a baseline from another is refused */
OPDIFF_EXPORT extern const char opdiff_in_place[]; /* operators whose first output may be their first input */

/* From version 2 of this header on, two calls may run at once, each with its own plan. */
OPDIFF_EXPORT __attribute__((weak)) int opdiff_header_version = 2;

/* Optional: const int opdiff_one_thread = 1; if they may not. */
OPDIFF_EXPORT extern const int opdiff_one_thread;

/* Optional: const int opdiff_aligned = 1; if each tensor must start at a multiple of 64 bytes. */
OPDIFF_EXPORT extern const int opdiff_aligned;

/* Optional: const int opdiff_single_use = 1; for plans that serve one run, as CANN's executors do. */
OPDIFF_EXPORT extern const int opdiff_single_use;

/* The attribute called `name`, or NULL. */
static inline const opdiff_attr *opdiff_find(const opdiff_call *call, const char *name) {
    for (size_t n = 0; n < call->attr_count; n++)
        if (strcmp(call->attrs[n].name, name) == 0) return &call->attrs[n];
    return NULL;
}

/* Value number `n` of a list, where one value stands for all; `otherwise` if there is none. */
static inline int64_t opdiff_int(const opdiff_call *call, const char *name, int64_t n, int64_t otherwise) {
    const opdiff_attr *attr = opdiff_find(call, name);
    if (attr && attr->count == 1) return attr->ints[0];
    return attr && n < attr->count ? attr->ints[n] : otherwise;
}

/* The effective "kernel" of a typed 3D pooling along axis `n` of D, H and W: an empty one is the whole input.
 * For the catalogue's poolings, which take [N, C, ...], it is opdiff_int(call, "kernel", n, x->shape[2 + n]). */
static inline int64_t opdiff_kernel(const opdiff_call *call, int64_t n) {
    const opdiff_tensor *x = call->inputs;
    return opdiff_int(call, "kernel", n, x->shape[x->rank - (x->format == OPDIFF_NDHWC ? 4 : 3) + n]);
}

/* The effective "stride" of a typed 3D pooling along axis `n` of D, H and W: an empty one is the kernel. */
static inline int64_t opdiff_stride(const opdiff_call *call, int64_t n) {
    return opdiff_int(call, "stride", n, opdiff_kernel(call, n));
}

/* The number called `name`, such as "eps"; `otherwise` if there is none. */
static inline double opdiff_real(const opdiff_call *call, const char *name, double otherwise) {
    const opdiff_attr *attr = opdiff_find(call, name);
    return attr ? attr->real : otherwise;
}

/* The attribute called `name` as an axis of `tensor`, counted from the front. */
static inline int64_t opdiff_axis(const opdiff_call *call, const char *name, const opdiff_tensor *tensor) {
    int64_t axis = opdiff_int(call, name, 0, -1);
    return axis < 0 ? axis + tensor->rank : axis;
}

/* Whether the attribute called `name` is this word. */
static inline int opdiff_is(const opdiff_call *call, const char *name, const char *word) {
    const opdiff_attr *attr = opdiff_find(call, name);
    return attr && attr->text && strcmp(attr->text, word) == 0;
}

static inline int64_t opdiff_elements(const opdiff_tensor *tensor) {
    int64_t count = 1;
    for (int64_t axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

/* The offset in `tensor`, in elements, of element number `flat` of `like` in row-major order.
 * `tensor` is `like` itself, or is broadcast to its shape. */
static inline int64_t opdiff_offset(const opdiff_tensor *tensor, const opdiff_tensor *like, int64_t flat) {
    int64_t offset = 0;
    for (int64_t back = 1; back <= tensor->rank; back++) {
        int64_t len = like->shape[like->rank - back], axis = tensor->rank - back;
        if (tensor->shape[axis] > 1) offset += flat % len * tensor->strides[axis];
        flat /= len;
    }
    return offset;
}

#ifdef __cplusplus
}
#endif
#endif
