//! Stable sorts that share one body. The standard library's is compiled again for each type and each order, which
//! takes a tenth of a second every time.

use std::cmp::Ordering;
use std::collections::BTreeMap;

/// The numbers below `len`, in this `order`.
pub fn sorted_positions(len: usize, order: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut positions: Vec<_> = (0..len).collect();
    positions.sort_by(|&a, &b| order(a, b));
    positions
}

pub fn sort_by<T>(items: &mut [T], order: impl Fn(&T, &T) -> Ordering) {
    let mut sources = sorted_positions(items.len(), &|a, b| order(&items[a], &items[b]));
    for start in 0..items.len() {
        // Carry the item at `start` round its cycle, until it comes to its own place.
        let mut at = start;
        while sources[at] != start {
            items.swap(at, sources[at]);
            at = std::mem::replace(&mut sources[at], at);
        }
        sources[at] = at;
    }
}

pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

pub fn sort<T: Ord>(items: &mut [T]) {
    sort_by(items, T::cmp);
}

/// As `collect`, which would sort the entries with a body of its own.
pub fn map_of<K: Ord, V>(entries: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, V> {
    let mut map = BTreeMap::new();
    map.extend(entries);
    map
}

#[test]
fn it_sorts_as_the_standard_library_does() {
    let mut noise = crate::noise::Noise::new(1);
    for len in 0..100 {
        let mut items: Vec<_> = (0..len).map(|at| (noise.below(8), at)).collect();
        let mut expected = items.clone();
        expected.sort_by_key(|item| item.0);
        sort_by_key(&mut items, |item| item.0);
        assert_eq!(items, expected);
    }
}
