//! Returning freed memory to the kernel, so that a recorder stays small beside its target.

#![allow(unsafe_code)]

/// Gives freed memory back to the kernel, which the C library does not do of itself for the middle
/// of its heap.
pub(crate) fn trim() {
    // SAFETY: it takes no pointer, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Makes each large buffer go back to the kernel when it is freed. Otherwise the C library soon
/// keeps such buffers in each thread's heap, and a process that runs for long grows.
pub fn unmap_freed_buffers() {
    // SAFETY: it takes no pointer, and only changes where later allocations go.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10)
    };
}
