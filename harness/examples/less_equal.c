/* A C kernel.
 *     opdiff header > opdiff.h
 *     cc -shared -fPIC -O2 -I. less_equal.c -o less_equal.so
 *     opdiff fuzz --backend lib:./less_equal.so --dtype f32 */
#include "opdiff.h"

int32_t opdiff_less_equal(opdiff_call *call, void *workspace, uint64_t workspace_bytes) {
    const opdiff_tensor *a = &call->inputs[0], *b = &call->inputs[1], *out = &call->outputs[0];
    if (a->dtype != OPDIFF_F32) return OPDIFF_UNSUPPORTED;
    for (int64_t n = 0; n < opdiff_elements(out); n++) {
        float x = ((const float *)a->data)[opdiff_offset(a, out, n)];
        float y = ((const float *)b->data)[opdiff_offset(b, out, n)];
        ((uint8_t *)out->data)[opdiff_offset(out, out, n)] = x <= y;
    }
    return OPDIFF_OK;
}
