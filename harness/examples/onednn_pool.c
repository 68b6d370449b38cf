/* oneDNN's max and average pooling as a backend, with its primitive made in the planning phase.
 *     cc -shared -fPIC -O2 -I. -I$DNNL/include onednn_pool.c -L$DNNL/lib -Wl,-rpath,$DNNL/lib -ldnnl -o onednn.so
 *     opdiff fuzz --backend lib:./onednn.so --values finite */
#include <dnnl.h>
#include <stdlib.h>

#include "opdiff.h"

#define TEXT(x) #x
#define NUMBER(x) TEXT(x)
const char opdiff_version[] = "oneDNN " NUMBER(DNNL_VERSION_MAJOR) "." NUMBER(DNNL_VERSION_MINOR) "." NUMBER(DNNL_VERSION_PATCH);
const char opdiff_allow[] = "rounding, ties";

typedef struct {
    dnnl_primitive_t primitive;
    dnnl_memory_t memory[2];
    dnnl_stream_t stream;
} plan;

static dnnl_engine_t engine;

__attribute__((constructor)) static void start(void) { dnnl_engine_create(&engine, dnnl_cpu, 0); }

/* oneDNN's axes are always N, C, D, H, W. */
static dnnl_memory_desc_t describe(const opdiff_tensor *tensor, dnnl_dims_t dims) {
    static const dnnl_data_type_t types[] = {
        [OPDIFF_F32] = dnnl_f32, [OPDIFF_F16] = dnnl_f16, [OPDIFF_BF16] = dnnl_bf16, [OPDIFF_I8] = dnnl_s8, [OPDIFF_U8] = dnnl_u8};
    static const int first[] = {0, 1, 2, 3, 4}, last[] = {0, 4, 1, 2, 3};
    dnnl_dims_t strides;
    for (int n = 0; n < 5; n++) {
        int64_t axis = (tensor->format == OPDIFF_NDHWC ? last : first)[n] - (5 - tensor->rank);
        dims[n] = axis < 0 ? 1 : tensor->shape[axis];
        strides[n] = axis < 0 ? opdiff_elements(tensor) : tensor->strides[axis];
    }
    dnnl_memory_desc_t desc = NULL;
    dnnl_memory_desc_create_with_strides(&desc, 5, dims, types[tensor->dtype], strides);
    return desc;
}

static int32_t unsupported(opdiff_call *call, const char *why) {
    call->message = why;
    return OPDIFF_UNSUPPORTED;
}

int32_t opdiff_pool3d_plan(opdiff_call *call, uint64_t *workspace_bytes) {
    int is_max = opdiff_is(call, "kind", "max"), counts_padding = !opdiff_int(call, "exclude_padding", 0, 0);
    if (opdiff_is(call, "kind", "l2")) return unsupported(call, "no l2");
    if (opdiff_int(call, "ceil_mode", 0, 0)) return unsupported(call, "no ceil mode");
    if (opdiff_find(call, "output_quant.scale")) return unsupported(call, "no requantization");
    if (!is_max && counts_padding && opdiff_int(call, "input_quant.zero_point", 0, 0)) return unsupported(call, "padding is code 0");
    /* A stride of 2^29 fails to compile, and so does every later primitive on that thread. */
    for (int axis = 0; axis < 3; axis++)
        if (opdiff_stride(call, axis) >= 1 << 24) return unsupported(call, "no huge strides");
    if (!engine) return 1;

    dnnl_dims_t in, out, kernel, stride, before, after, dilation = {0};
    dnnl_memory_desc_t descs[] = {describe(&call->inputs[0], in), describe(&call->outputs[0], out)};
    for (int axis = 0; axis < 3; axis++) {
        kernel[axis] = opdiff_int(call, "kernel", axis, in[2 + axis]);
        stride[axis] = opdiff_int(call, "stride", axis, kernel[axis]);
        before[axis] = opdiff_int(call, "pad_before", axis, 0);
        after[axis] = opdiff_int(call, "pad_after", axis, 0);
    }
    dnnl_alg_kind_t kind = is_max ? dnnl_pooling_max : counts_padding ? dnnl_pooling_avg_include_padding : dnnl_pooling_avg_exclude_padding;
    dnnl_primitive_desc_t pooling = NULL;
    int is_offered = descs[0] && descs[1] &&
                     !dnnl_pooling_forward_primitive_desc_create(&pooling, engine, dnnl_forward_inference, kind, descs[0], descs[1],
                                                                 stride, kernel, dilation, before, after, NULL);
    int32_t status = is_offered ? OPDIFF_OK : unsupported(call, "no primitive for this dtype and layout");
    if (is_offered) {
        plan *own = call->plan = calloc(1, sizeof(plan));
        status = dnnl_primitive_create(&own->primitive, pooling) | dnnl_stream_create(&own->stream, engine, dnnl_stream_in_order);
        for (int n = 0; n < 2; n++) status |= dnnl_memory_create(&own->memory[n], descs[n], engine, DNNL_MEMORY_NONE);
    }
    dnnl_primitive_desc_destroy(pooling);
    for (int n = 0; n < 2; n++) dnnl_memory_desc_destroy(descs[n]);
    return status;
}

int32_t opdiff_pool3d(opdiff_call *call, void *workspace, uint64_t workspace_bytes) {
    plan *own = call->plan;
    dnnl_exec_arg_t args[] = {{DNNL_ARG_SRC, own->memory[0]}, {DNNL_ARG_DST, own->memory[1]}};
    return dnnl_memory_set_data_handle(own->memory[0], call->inputs[0].data) ||
           dnnl_memory_set_data_handle(own->memory[1], call->outputs[0].data) ||
           dnnl_primitive_execute(own->primitive, own->stream, 2, args) || dnnl_stream_wait(own->stream);
}

void opdiff_pool3d_release(opdiff_call *call) {
    plan *own = call->plan;
    dnnl_primitive_destroy(own->primitive);
    for (int n = 0; n < 2; n++) dnnl_memory_destroy(own->memory[n]);
    dnnl_stream_destroy(own->stream);
    free(own);
}
