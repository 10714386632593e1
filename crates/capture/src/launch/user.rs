//! Looks up the user that a command is to run as.

#![allow(unsafe_code)]

use super::LaunchError;
use iotape_model::escape;
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::{mem, ptr};

/// The most groups that Linux lets a process have.
const MOST_GROUPS: usize = 65536;

/// An account, with its groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// Its id.
    pub uid: u32,
    /// Its primary group.
    pub gid: u32,
    pub(super) groups: Vec<u32>,
    name: OsString,
    home: OsString,
}

impl User {
    /// The account with this name, or else with this number.
    pub fn find(name: &str) -> Result<User, LaunchError> {
        #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
        use_only_files();
        let by_name = CString::new(name).ok().and_then(|name| {
            // SAFETY: `look_up` passes live pointers, and the buffer's true length.
            look_up(|entry, buffer, found| unsafe {
                libc::getpwnam_r(name.as_ptr(), entry, buffer.as_mut_ptr(), buffer.len(), found)
            })
        });
        let by_number = || {
            let uid = name.parse().ok()?;
            // SAFETY: as above.
            look_up(|entry, buffer, found| unsafe {
                libc::getpwuid_r(uid, entry, buffer.as_mut_ptr(), buffer.len(), found)
            })
        };
        let unknown = || LaunchError::NoSuchUser(escape(name.as_bytes()).to_string());
        by_name.or_else(by_number).ok_or_else(unknown)
    }

    /// The environment variables that say who a process is.
    pub(super) fn variables(&self) -> Vec<(OsString, OsString)> {
        let variables = [("HOME", &self.home), ("USER", &self.name), ("LOGNAME", &self.name)];
        variables.map(|(name, value)| (name.into(), value.clone())).into()
    }
}

/// A static glibc would load the host's NSS modules, which can crash it unless they are of its version.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_only_files() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> i32;
    }
    for database in [c"passwd", c"group", c"initgroups"] {
        // SAFETY: both strings end in zero.
        unsafe { __nss_configure_lookup(database.as_ptr(), c"files".as_ptr()) };
    }
}

fn look_up(
    query: impl FnOnce(&mut libc::passwd, &mut [c_char], &mut *mut libc::passwd) -> i32,
) -> Option<User> {
    // SAFETY: all zeroes is a valid `passwd`.
    let mut entry: libc::passwd = unsafe { mem::zeroed() };
    let (mut buffer, mut found) = (vec![0; 1 << 16], ptr::null_mut());
    if query(&mut entry, &mut buffer, &mut found) != 0 || found.is_null() {
        return None;
    }
    // SAFETY: a found entry's strings end in zero and lie in `buffer`, which is alive.
    let text = |field| OsStr::from_bytes(unsafe { CStr::from_ptr(field) }.to_bytes()).to_owned();
    let (mut groups, mut count) = (vec![0; MOST_GROUPS], MOST_GROUPS as i32);
    // SAFETY: the list has room for `count` groups.
    unsafe { libc::getgrouplist(entry.pw_name, entry.pw_gid, groups.as_mut_ptr(), &mut count) };
    groups.truncate(count as usize);
    let (name, home) = (text(entry.pw_name), text(entry.pw_dir));
    Some(User { uid: entry.pw_uid, gid: entry.pw_gid, groups, name, home })
}
