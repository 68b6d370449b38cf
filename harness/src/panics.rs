//! Survives a panic in a user's code.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// What `work` gives, or where and why it panicked. Nothing is printed: shrinking would repeat it a
/// thousand times.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    thread_local! {
        /// `Some` while the user's code runs on this thread; then filled with where it panicked.
        static PLACE: RefCell<Option<String>> = const { RefCell::new(None) };
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PLACE.with_borrow_mut(|place| match place {
                Some(place) => *place = info.location().map(|at| format!(" at {at}")).unwrap_or_default(),
                None => usual(info),
            });
        }));
    });
    let outer = PLACE.replace(Some(String::new()));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    let place = PLACE.replace(outer).unwrap_or_default();
    result.map_err(|payload| {
        let message =
            payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        format!("panicked{place}: {}", message.unwrap_or("no message"))
    })
}
