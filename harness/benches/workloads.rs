//! The reference against the optimized kernel, on one thread, on the workloads of `opdiff bench`.
#![allow(missing_docs, reason = "criterion's macros define undocumented functions")]

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use opdiff::internal::Workload;

fn workloads(criterion: &mut Criterion) {
    for workload in Workload::built_in() {
        let mut workload = workload.expect("the built-in workloads are valid");
        let (family, name) = workload
            .name
            .split_once('/')
            .map(|(family, name)| (family.to_owned(), name.to_owned()))
            .expect("family/name");
        let mut group = criterion.benchmark_group(family);
        group
            .throughput(Throughput::Bytes(workload.bytes() as u64))
            .sampling_mode(SamplingMode::Flat)
            .sample_size(10);
        group.warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(500));
        for (kernel, is_optimized) in [("reference", false), ("optimized", true)] {
            let mut run = workload.runner(is_optimized).expect("both kernels take every valid call");
            group
                .bench_function(criterion::BenchmarkId::new(&name, kernel), |bencher| bencher.iter(&mut run));
        }
    }
}

criterion_group!(benches, workloads);
criterion_main!(benches);
