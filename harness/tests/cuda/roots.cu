// Square roots with and without a fault, as plain functions.

template <int READS, int WRITES> __global__ void single(const volatile float *x, float *y, long n) {
    long at = blockIdx.x * 256L + threadIdx.x;
    float value = at < n + READS ? x[at] : 0;
    if (at < n + WRITES) y[at] = sqrtf(value);
}

__global__ void by_fours(const float *x, float *y, long n) {
    long at = 4 * (blockIdx.x * 256L + threadIdx.x);
    if (at + 4 <= n) {
        float4 four = *(const float4 *)(x + at);
        *(float4 *)(y + at) = {sqrtf(four.x), sqrtf(four.y), sqrtf(four.z), sqrtf(four.w)};
    } else {
        for (; at < n; at++) y[at] = sqrtf(x[at]);
    }
}

#define LAUNCH(name, ...) \
    extern "C" void name(const float *x, float *y, long n, cudaStream_t stream) { \
        __VA_ARGS__<<<n / 256 + 1, 256, 0, stream>>>(x, y, n); \
    }

LAUNCH(right, single<0, 0>)
LAUNCH(reads_too_many, single<1, 0>)
LAUNCH(writes_too_many, single<0, 1>)
LAUNCH(writes_too_few, single<0, -1>)
LAUNCH(vectors, by_fours)
