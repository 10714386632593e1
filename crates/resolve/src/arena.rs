//! Storage with typed keys, for things that point at each other.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

/// The place of a `T` in its arena. It is used again once that `T` is removed.
pub struct Key<T>(u32, PhantomData<fn() -> T>);

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Key<T> {}

impl<T> PartialEq for Key<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Key<T> {}

impl<T> Hash for Key<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> Key<T> {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub struct Arena<T> {
    slots: Vec<Option<T>>,
    free: Vec<u32>,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Arena { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Arena<T> {
    pub fn insert(&mut self, value: T) -> Key<T> {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[index as usize] = Some(value);
        Key(index, PhantomData)
    }

    pub fn remove(&mut self, key: Key<T>) -> T {
        self.free.push(key.0);
        self.slots[key.index()].take().expect("a key is removed once")
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// One more than the greatest index of a key.
    pub fn span(&self) -> usize {
        self.slots.len()
    }

    /// Drops the values from this index on, and gives their memory back. No value can be added after.
    pub fn truncate(&mut self, span: usize) {
        self.free = Vec::new();
        self.slots.truncate(span);
        self.slots.shrink_to_fit();
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key<T>, &T)> {
        let slots = self.slots.iter().zip(0..);
        slots.filter_map(|(slot, index)| Some((Key(index, PhantomData), slot.as_ref()?)))
    }

    /// Removes the values that `keep` refuses.
    pub fn retain(&mut self, mut keep: impl FnMut(Key<T>, &mut T) -> bool) {
        for (slot, index) in self.slots.iter_mut().zip(0..) {
            if slot.take_if(|value| !keep(Key(index, PhantomData), value)).is_some() {
                self.free.push(index);
            }
        }
    }
}

impl<T> Index<Key<T>> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key<T>) -> &T {
        self.slots[key.index()].as_ref().expect("a key does not outlive its value")
    }
}

impl<T> IndexMut<Key<T>> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, key: Key<T>) -> &mut T {
        self.slots[key.index()].as_mut().expect("a key does not outlive its value")
    }
}

/// A value that several threads can share, as `clone` lets them.
pub struct Shared<T> {
    pub users: u32,
    pub value: T,
}

impl<T> Arena<Shared<T>> {
    pub fn own(&mut self, value: T) -> Key<Shared<T>> {
        self.insert(Shared { users: 1, value })
    }

    pub fn share(&mut self, key: Key<Shared<T>>) -> Key<Shared<T>> {
        self[key].users += 1;
        key
    }

    /// The value, if this was its last user.
    pub fn leave(&mut self, key: Key<Shared<T>>) -> Option<T> {
        self[key].users -= 1;
        (self[key].users == 0).then(|| self.remove(key).value)
    }
}
