//! Real traces with known figures; `tests/corpus/README.md` describes them.

use crate::{Run, checkout, iotape_path};
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::sync::LazyLock;

static UNPACKED: LazyLock<PathBuf> = LazyLock::new(unpack);

/// A path in the corpus, such as `strace/det`.
pub fn path(path: &str) -> PathBuf {
    UNPACKED.join(path)
}

/// The directory of other people's traces, if the user has named one.
pub fn public() -> Option<PathBuf> {
    std::env::var_os("IOTAPE_PUBLIC_TRACES").map(PathBuf::from)
}

/// Unpacks the archives into a directory that is named after their contents, unless it is there.
fn unpack() -> PathBuf {
    let archives =
        ["block", "ioapps", "strace"].map(|name| checkout(&format!("tests/corpus/{name}.tar.xz")));
    let mut hasher = DefaultHasher::new();
    for archive in &archives {
        hasher.write(&std::fs::read(archive).expect("an archive of the corpus"));
    }
    let directory = iotape_path().with_file_name(format!("corpus-{:x}", hasher.finish()));
    if !directory.exists() {
        let draft = tempfile::tempdir_in(directory.with_file_name("")).expect("a directory");
        for archive in archives {
            Run::new("tar").arg("-xJf").arg(archive).current_dir(&draft).ok();
        }
        // This fails only if another test program has just done the same.
        let _ = std::fs::rename(&draft, &directory);
    }
    directory
}
