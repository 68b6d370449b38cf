//! How tasks are shared among threads.

use std::sync::{Barrier, Mutex};

use opdiff_optimized_base::parallel::Team;

#[test]
fn a_team_does_each_task_once_even_if_no_helper_turns_up() {
    let (done, pool) = (Mutex::new(Vec::new()), rayon_core::ThreadPoolBuilder::new().num_threads(1).build());
    let team = Team::new(3, 100, &[]);
    pool.unwrap().install(|| team.run(&mut [], false, &|tasks, _| done.lock().unwrap().extend(tasks)));
    assert!(done.into_inner().unwrap().into_iter().eq(0..100));
}

#[test]
#[should_panic = "in the helper"]
fn a_helpers_panic_reaches_the_caller() {
    let both = Barrier::new(2);
    Team::new(2, 2, &[]).run(&mut [], false, &|tasks, _| {
        both.wait();
        assert!(tasks.start == 0, "in the helper");
    });
}
