//! From the functions on a sleeping thread's kernel stack, and on its waker's, to a cause.
//!
//! A row matches each function whose name starts with one of its words, leading underscores aside.
//! The kernel leaves the scheduler's functions out of a sleeper's stack, and on most versions those
//! of its locks too. So a lock shows by the function that released it, on the waker's stack.

use iotape_model::Bytes;
use iotape_model::Cause::{self, *};

/// Causes, each with the starts of functions' names, separated by spaces.
type Table = [(Cause, &'static str)];

/// Whatever a thread sleeps for inside these, it does so because of them.
const DECISIVE: &Table = &[
    (
        Reclaim,
        "try_to_free_pages try_to_free_mem_cgroup_pages do_try_to_free_pages shrink_node node_reclaim \
               reclaim_throttle alloc_pages_direct_compact try_to_compact_pages",
    ),
    (
        CgroupLimit,
        "mem_cgroup_handle_over_high blkcg_maybe_throttle ioc_rqos_throttle blkcg_iolatency_throttle",
    ),
    (DirtyThrottling, "balance_dirty_pages dmu_tx_wait"),
];

/// Functions that sleep. The innermost one that has a row tells the cause.
const SLEEPING: &Table = &[
    (
        Frozen,
        "percpu_rwsem_wait percpu_down_read sb_start_write sb_start_pagefault sb_start_intwrite",
    ),
    (
        Queue,
        "blk_mq_get_tag rq_qos_wait wbt_wait blk_queue_enter bio_queue_enter raid5_get_active_stripe \
             wait_barrier md_write_start",
    ),
    (
        Flush,
        "blkdev_issue_flush barrier_all_devices wait_dev_flush f2fs_issue_flush md_flush_request",
    ),
    (
        Journal,
        "jbd2_ wait_transaction_locked add_transaction_credits do_get_write_access ext4_fc_commit \
               xlog_ xfs_log_force xfs_iunpin_wait xfs_buf_wait_unpin \
               wait_for_commit wait_current_trans wait_log_commit wait_for_writer btrfs_commit_transaction \
               btrfs_sync_log f2fs_issue_checkpoint zil_commit txg_wait",
    ),
    (
        Writeback,
        "folio_wait_writeback wait_on_page_writeback folio_wait_stable wait_for_stable_page \
                 wb_wait_for_completion inode_wait_for_writeback inode_sleep_on_writeback \
                 btrfs_start_ordered_extent btrfs_wait_ordered wait_reserve_ticket",
    ),
    (InodeLock, "inode_dio_wait"),
    (
        PageLock,
        "folio_lock lock_page lock_buffer xfs_buf_lock lock_extent btrfs_lock_extent wait_extent_bit",
    ),
    (FileLock, "break_lease locks_lock_inode_wait do_lock_file_wait fcntl_setlk"),
    (Fuse, "request_wait_answer fuse_simple_request fuse_get_req fuse_wait_on_ fuse_set_nowrite"),
    (
        Network,
        "rpc_wait_bit_killable rpc_execute rpc_wait_for_completion nfs_wait_ wait_for_response \
               ceph_mdsc_wait_request ceph_mdsc_do_request p9_client_rpc",
    ),
    (Fanotify, "fanotify_handle_event fanotify_get_response"),
    (Lookup, "d_alloc_parallel"),
    (
        Device,
        "submit_bio_wait bio_await blk_io_schedule blk_wait_io dio_await wait_on_buffer xfs_buf_iowait \
              read_extent_buffer_pages zio_wait",
    ),
];

/// Functions that change the meaning of these causes for all that they call. The innermost one wins.
const CALLERS: &[(&[Cause], Cause, &str)] = &[
    // The per-CPU semaphore that freezes a file system has a few other uses.
    (
        &[Frozen],
        KernelLock,
        "ext4_writepages ext4_do_writepages cgroup_ copy_process flock_lock_inode posix_lock_inode",
    ),
    (&[Device], Flush, "blkdev_issue_flush barrier_all_devices wait_dev_flush f2fs_issue_flush"),
    (
        &[Device, Queue, Writeback],
        Journal,
        "jbd2_ ext4_fc_commit xlog_ btrfs_commit_transaction btrfs_sync_log",
    ),
    (&[Device, Writeback, Unknown], Fuse, "fuse_"),
    (&[Device, Writeback, Unknown], Network, "nfs_ nfs3_ nfs4_ cifs_ smb2_ ceph_ v9fs_ netfs_"),
    (
        &[Device, Queue],
        Lookup,
        "lookup_slow lookup_open lookup_hash lookup_one_qstr \
                                ext4_lookup xfs_vn_lookup btrfs_lookup_dentry f2fs_lookup",
    ),
    (&[Queue], Writeback, "do_writepages filemap_fdatawrite filemap_writeback file_write_and_wait"),
];

/// Functions on the waker's stack that release a lock, and the lock that it mostly is.
const RELEASING: &Table = &[
    (Frozen, "thaw_super"),
    (InodeLock, "rwsem_wake rwsem_downgrade_wake up_write up_read downgrade_write"),
    (KernelLock, "mutex_unlock"),
    (PageLock, "folio_unlock unlock_page"),
];

/// Functions on the waker's stack that end a request. It held no lock, whatever it releases.
const COMPLETING: &str = "bio_endio blk_update_request end_page_read folio_end_read mpage_read_end_io \
                          mpage_end_io read_end_io iomap_read_end_io iomap_finish_folio_read end_buffer_ \
                          fuse_readpages_end nfs_read_completion";

/// Functions that take a lock themselves, if they are the innermost.
const LOCKING: &Table = &[
    (
        KernelLock,
        "lock_mm_and_find_vma do_user_addr_fault vm_mmap_pgoff vm_munmap get_user_pages gup_ mmap_read_lock \
                  super_lock iterate_supers sync_inodes_sb do_sys_syncfs x64_sys_syncfs arm64_sys_syncfs namespace_ \
                  kernfs_ fdget_pos btrfs_tree_ mutex_lock",
    ),
    (
        InodeLock,
        "rwsem_down_ xfs_ilock btrfs_inode_lock ext4_buffered_write_iter ext4_dio_write_iter ext4_file_write_iter \
                 shmem_file_write_iter generic_file_write_iter lock_rename lock_two_ start_dirop filename_create \
                 do_unlinkat do_truncate chmod_common chown_common iterate_dir lookup_slow open_last_lookups",
    ),
];

/// What the recorder saw of one sleep. Stacks start with the innermost function.
pub struct Sleep<'a> {
    pub frames: &'a [&'a str],
    /// Empty if an interrupt ended the sleep, or nothing has yet.
    pub waker: &'a [&'a str],
    /// Whether the kernel counts it as I/O wait.
    pub is_for_io: bool,
}

#[derive(Clone)]
pub struct Verdict {
    pub cause: Cause,
    /// The function that told the cause, or else the innermost.
    pub function: Option<Bytes>,
    /// Whether the waker is the one that the thread waited for.
    pub blames_waker: bool,
}

pub fn judge(sleep: &Sleep) -> Verdict {
    let Sleep { frames, waker, is_for_io } = *sleep;
    if let Some((cause, function)) = find(DECISIVE, frames) {
        return Verdict { cause, function: Some(function.into()), blames_waker: false };
    }
    let innermost = &frames[..frames.len().min(1)];
    let is_completion = waker.iter().any(|function| matches(COMPLETING, function));
    let released = find(RELEASING, waker).map(|(lock, _)| lock).filter(|_| !is_completion);
    let taken = find(LOCKING, innermost).map(|(lock, _)| lock).filter(|_| !is_for_io);
    let asleep_in = find(SLEEPING, frames);
    let (cause, function) = match (released, asleep_in) {
        // The journal's own locks are part of it.
        (Some(InodeLock | KernelLock), Some((Journal, function))) if innermost == [function] => {
            (Journal, Some(function))
        }
        (Some(InodeLock), _) => (taken.unwrap_or(InodeLock), None),
        (Some(lock), _) => (lock, None),
        (None, Some((cause, function))) => (cause, Some(function)),
        (None, None) if is_for_io => (Device, None),
        (None, None) => (taken.filter(|_| waker.is_empty()).unwrap_or(Unknown), None),
    };
    let changed = frames.iter().find_map(|&caller| {
        let row = CALLERS
            .iter()
            .find(|(from, _, starts)| from.contains(&cause) && matches(starts, caller));
        row.map(|&(_, cause, _)| (cause, Some(caller)))
    });
    let (cause, function) = changed.unwrap_or((cause, function));
    let blames_waker = match cause {
        InodeLock | KernelLock => released.is_some(),
        PageLock => !waker.is_empty() && !is_completion,
        // The waker may also be a signal's sender.
        Fuse => waker.iter().any(|function| matches("fuse_", function)),
        Fanotify => waker.iter().any(|function| matches("fanotify_", function)),
        _ => false,
    };
    Verdict { cause, function: function.or(frames.first().copied()).map(Bytes::from), blames_waker }
}

/// The innermost function that has a row, with that row's cause.
fn find<'a>(table: &Table, frames: &[&'a str]) -> Option<(Cause, &'a str)> {
    frames.iter().find_map(|&function| {
        table
            .iter()
            .find(|(_, starts)| matches(starts, function))
            .map(|&(cause, _)| (cause, function))
    })
}

fn matches(starts: &str, function: &str) -> bool {
    let function = function.trim_start_matches('_');
    starts.split_ascii_whitespace().any(|start| function.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_wait_counts_unless_a_caller_or_the_waker_says_more() {
        let cases = [
            ("jbd2_log_wait_commit ext4_sync_file", "", false, Journal, false),
            ("submit_bio_wait blkdev_issue_flush ext4_sync_file", "", true, Flush, false),
            (
                "__wait_on_buffer __ext4_find_entry ext4_lookup __lookup_slow",
                "",
                true,
                Lookup,
                false,
            ),
            (
                "lookup_slow walk_component",
                "try_to_wake_up rwsem_wake up_write",
                false,
                InodeLock,
                true,
            ),
            (
                "lock_mm_and_find_vma ext4_buffered_write_iter",
                "rwsem_wake",
                false,
                KernelLock,
                true,
            ),
            ("xlog_cil_commit __xfs_trans_commit", "rwsem_wake", false, Journal, false),
            ("ext4_buffered_write_iter vfs_write", "", false, InodeLock, false),
            ("percpu_rwsem_wait vfs_write", "", false, Frozen, false),
            ("percpu_rwsem_wait ext4_writepages", "", false, KernelLock, false),
            (
                "folio_wait_bit_common filemap_read",
                "folio_unlock mpage_end_io bio_endio",
                true,
                Device,
                false,
            ),
            (
                "folio_wait_bit_common filemap_read",
                "folio_unlock truncate_inode_pages_range",
                true,
                PageLock,
                true,
            ),
            (
                "folio_wait_bit_common filemap_read fuse_file_read_iter",
                "folio_end_read fuse_readpages_end",
                true,
                Fuse,
                true,
            ),
            (
                "rq_qos_wait wbt_wait __swap_writepage shrink_node try_to_free_pages",
                "",
                true,
                Reclaim,
                false,
            ),
            ("some_new_wait vfs_read", "some_waker", false, Unknown, false),
            ("", "", false, Unknown, false),
        ];
        for (frames, waker, is_for_io, cause, blames_waker) in cases {
            let [frames, waker] =
                [frames, waker].map(|text| text.split_whitespace().collect::<Vec<_>>());
            let verdict = judge(&Sleep { frames: &frames, waker: &waker, is_for_io });
            assert_eq!((verdict.cause, verdict.blames_waker), (cause, blames_waker), "{frames:?}");
        }
    }
}
