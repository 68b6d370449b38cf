/* softmax for f32, with any strides.
 *
 *     opdiff header > opdiff.h
 *     cc -shared -fPIC -O2 -I. softmax.c -o softmax.so -lm
 *     opdiff fuzz --backend lib:./softmax.so */
#include <math.h>

#include "opdiff.h"

const char opdiff_dtypes[] = "f32";

int32_t opdiff_softmax(opdiff_call *call, void *workspace, uint64_t workspace_bytes) {
    const opdiff_tensor *x = &call->inputs[0], *y = &call->outputs[0];
    if (x->dtype != OPDIFF_F32) return OPDIFF_UNSUPPORTED;
    int64_t axis = opdiff_axis(call, "axis", x), n = x->shape[axis], inner = 1;
    for (int64_t later = axis + 1; later < x->rank; later++) inner *= x->shape[later];

    for (int64_t flat = 0; flat < opdiff_elements(x); flat++) {
        if (flat / inner % n != 0) continue; /* Each lane is done from its first element. */
        const float *in = (const float *)x->data + opdiff_offset(x, x, flat);
        float *out = (float *)y->data + opdiff_offset(y, y, flat);
        int64_t in_step = x->strides[axis], out_step = y->strides[axis];

        float max = -INFINITY, sum = 0;
        for (int64_t i = 0; i < n; i++) max = fmaxf(max, in[i * in_step]);
        for (int64_t i = 0; i < n; i++) sum += expf(in[i * in_step] - max);
        for (int64_t i = 0; i < n; i++) out[i * out_step] = expf(in[i * in_step] - max) / sum;
    }
    return OPDIFF_OK;
}
