//! Atomic replacement of a file: a reader sees either the old contents or all of the new contents.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// The maximum number of symbolic links to follow. This is the limit of Linux.
const MAX_SYMLINKS: usize = 40;

/// Writes the concatenation of `chunks` to `path`, which is left either unchanged or complete.
///
/// The data goes to a temporary file in the same directory, which is synced and then renamed. If
/// `path` is a device, a pipe or an open descriptor such as `/dev/stdout`, it is written to
/// directly and is never replaced.
pub fn write_atomically(
    path: &Path,
    mut chunks: impl Iterator<Item = io::Result<impl AsRef<[u8]>>>,
) -> io::Result<()> {
    let mut write_contents = |file: &File| {
        let mut writer = BufWriter::new(file);
        chunks.try_for_each(|chunk| writer.write_all(chunk?.as_ref()))?;
        writer.flush()
    };
    let target = resolve_symlinks(path)?;
    #[cfg(unix)]
    if is_descriptor(&target) {
        return write_contents(&open_descriptor(&target)?);
    }
    let target_metadata = match fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => return write_contents(&File::create(path)?),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        result => result.ok(),
    };
    let factory =
        TempFileFactory { directory: target.parent().unwrap_or(&target), target_metadata };
    factory.create_file(write_contents)?.persist(&target)?;
    // Some systems cannot sync a directory. The file is complete in either case.
    let _ = File::open(factory.directory).and_then(|directory| directory.sync_all());
    Ok(())
}

/// Follows the symbolic links at `path`, so that the rename replaces the target and not the link.
/// Unlike [`fs::canonicalize`], it accepts a link whose target does not exist yet.
fn resolve_symlinks(path: &Path) -> io::Result<PathBuf> {
    let mut target = std::path::absolute(path)?;
    for _ in 0..MAX_SYMLINKS {
        #[cfg(unix)]
        if is_descriptor(&target) {
            break;
        }
        let Ok(link_target) = fs::read_link(&target) else { break };
        target = target.parent().unwrap_or(&target).join(link_target);
    }
    Ok(target)
}

/// Returns whether `path` is an entry in a process's directory of file descriptors.
#[cfg(unix)]
fn is_descriptor(path: &Path) -> bool {
    path.parent().and_then(|parent| parent.canonicalize().ok()).is_some_and(|directory| {
        directory == Path::new("/dev/fd")
            || (directory.starts_with("/proc") && directory.ends_with("fd"))
    })
}

/// Opens the file that the descriptor at `path` refers to, without truncating it.
///
/// Standard output and standard error are duplicated, so that they share their file offset with
/// the other writers of the stream. Linux would give a reopened file a separate offset.
#[cfg(unix)]
fn open_descriptor(path: &Path) -> io::Result<File> {
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;

    let target = fs::metadata(path)?;
    let is_target = |file: &File| {
        file.metadata()
            .is_ok_and(|metadata| (metadata.dev(), metadata.ino()) == (target.dev(), target.ino()))
    };
    [io::stdout().as_fd(), io::stderr().as_fd()]
        .into_iter()
        .filter_map(|stream| stream.try_clone_to_owned().ok().map(File::from))
        .find(is_target)
        .map_or_else(|| File::options().append(true).open(path), Ok)
}

/// Creates hidden temporary files in `directory`. Each is deleted on drop unless it is persisted.
struct TempFileFactory<'a> {
    directory: &'a Path,
    /// The metadata of the file that will be replaced, if it exists.
    target_metadata: Option<Metadata>,
}

impl TempFileFactory<'_> {
    /// Returns a synced temporary file that `write_contents` has filled.
    ///
    /// Where `O_TMPFILE` is supported, the file has no name until it is complete, so a process that
    /// is killed leaves no partial file.
    #[cfg(target_os = "linux")]
    fn create_file(
        &self,
        write_contents: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<NamedTempFile> {
        use std::io::Seek;
        use std::os::fd::AsRawFd;

        use rustix::fs::{AtFlags, CWD, OFlags, linkat, open};

        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let Ok(mut unnamed_file) = open(self.directory, flags, 0o666.into()).map(File::from) else {
            return self.create_named_file(write_contents);
        };
        self.write_and_sync(&unnamed_file, write_contents)?;
        let descriptor_path = format!("/proc/self/fd/{}", unnamed_file.as_raw_fd());
        let link_result = self.create_at_unique_path(|temp_path| {
            let file = unnamed_file.try_clone()?;
            Ok(linkat(CWD, &descriptor_path, CWD, temp_path, AtFlags::SYMLINK_FOLLOW)
                .map(|()| file)?)
        });
        // A sandbox may have no /proc, or may forbid hard links. Copy the contents in that case.
        link_result.or_else(|_| {
            unnamed_file.rewind()?;
            self.create_named_file(|mut file| io::copy(&mut unnamed_file, &mut file).map(drop))
        })
    }

    /// Returns a synced temporary file that `write_contents` has filled.
    #[cfg(not(target_os = "linux"))]
    fn create_file(
        &self,
        write_contents: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<NamedTempFile> {
        self.create_named_file(write_contents)
    }

    /// The portable form of [`Self::create_file`], in which the file has a name from the start.
    fn create_named_file(
        &self,
        write_contents: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<NamedTempFile> {
        // `create_new` applies the default permissions. `tempfile` would make the file private.
        let temp_file = self.create_at_unique_path(|temp_path| File::create_new(temp_path))?;
        self.write_and_sync(temp_file.as_file(), write_contents).map(|()| temp_file)
    }

    /// Calls `create` with random `.ppcrs-*` paths until it finds one that does not exist.
    fn create_at_unique_path(
        &self,
        create: impl FnMut(&Path) -> io::Result<File>,
    ) -> io::Result<NamedTempFile> {
        tempfile::Builder::new().prefix(".ppcrs-").make_in(self.directory, create)
    }

    /// Gives `temp_file` the owner and the permissions of the target, fills it, and syncs it.
    fn write_and_sync(
        &self,
        temp_file: &File,
        write_contents: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(metadata) = &self.target_metadata {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Users who could read the old file must be able to read the new one. Only root may
                // set the owner, so the group is set separately and errors are ignored.
                let _ = fchown(temp_file, None, Some(metadata.gid()));
                let _ = fchown(temp_file, Some(metadata.uid()), None);
            }
            temp_file.set_permissions(metadata.permissions())?;
        }
        write_contents(temp_file)?;
        temp_file.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls the fallback directly, because Linux uses it only on some file systems.
    #[test]
    fn named_temp_file_is_deleted_if_the_write_fails() {
        let directory = tempfile::tempdir().unwrap();
        let factory = TempFileFactory { directory: directory.path(), target_metadata: None };
        assert!(factory.create_named_file(|_| Err(ErrorKind::StorageFull.into())).is_err());
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
        let temp_file = factory.create_named_file(|mut file| file.write_all(b"contents")).unwrap();
        assert_eq!(fs::read(temp_file.path()).unwrap(), b"contents");
    }
}
