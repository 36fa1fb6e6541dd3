//! Unpacks tar and zip archives, within limits.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use tar::EntryType;

use super::Tree;
use crate::compression;

const MOST_ENTRIES: u64 = 1_000_000;
/// What even an empty entry takes on disk.
const ENTRY_BYTES: u64 = 512;
/// Beyond `ANY_RATIO_BYTES`, an archive that grows more than this is taken for a bomb.
const MOST_GROWTH: u64 = 200;
const ANY_RATIO_BYTES: u64 = 1 << 30;

const BLOCK_BYTES: usize = 512;
/// Kinds of entry that only GNU tar writes: a volume's label, a folder of an incremental archive, and the rest of a file.
const LABEL: u8 = b'V';
const LISTED_FOLDER: u8 = b'D';
const CONTINUED: u8 = b'M';

/// Returns how many bytes it has written, and the files and links.
pub fn unpack(archive: &Path, tree: &Tree, cache_size: u64) -> io::Result<(u64, Vec<PathBuf>)> {
    let file = File::open(archive)?;
    let most = cache_size.min(ANY_RATIO_BYTES.max(file.metadata()?.len().saturating_mul(MOST_GROWTH)));
    let (head, mut unpacker) =
        (compression::head(&file)?, Unpacker { tree, most, bytes: 0, entries: 0, files: Vec::new() });
    (&file).rewind()?;
    let unpacked = if compression::is_zip(&head) {
        unpacker.zip(file)
    } else {
        unpacker.tar(compression::open(file, compression::detect(&head))?)
    };
    // The tar reader quotes whatever it took for a header.
    let unpacked = unpacked.map_err(|error| match unpacker.entries {
        0 => "it is not a tar or zip archive, or is damaged".to_owned(),
        _ => format!("cannot unpack it: {:.300}", error.to_string().replace(char::is_control, " ")),
    });
    unpacked.map(|()| (unpacker.bytes, unpacker.files)).map_err(io::Error::other)
}

struct Unpacker<'a> {
    tree: &'a Tree,
    most: u64,
    bytes: u64,
    entries: u64,
    files: Vec<PathBuf>,
}

impl Unpacker<'_> {
    /// Before anything of the entry is written.
    fn admit(&mut self, size: u64) -> io::Result<()> {
        (self.bytes, self.entries) = (self.bytes.saturating_add(size.max(ENTRY_BYTES)), self.entries + 1);
        if self.bytes > self.most {
            return Err(io::Error::other(format!(
                "it would take more than the limit of {}",
                ByteSize(self.most)
            )));
        }
        if self.entries > MOST_ENTRIES {
            return Err(io::Error::other(format!("it has more than {MOST_ENTRIES} entries")));
        }
        Ok(())
    }

    fn tar(&mut self, mut reader: impl Read) -> io::Result<()> {
        // The label that `tar -V` puts first has no size, for which the tar reader would refuse it.
        let mut first = compression::head(&mut reader)?;
        if first.len() == BLOCK_BYTES && tar::Header::from_byte_slice(&first).entry_type().as_byte() == LABEL
        {
            first.clear();
        }
        let reader = first.chain(reader);
        // The limit also bounds long names, which the tar reader keeps in memory.
        let mut archive = tar::Archive::new(reader.take(self.most.saturating_mul(2)));
        for entry in archive.entries()? {
            let mut entry = entry?;
            self.admit(entry.size())?;
            let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
            let kind = match kind.as_byte() {
                LISTED_FOLDER => EntryType::Directory,
                CONTINUED => return Err(io::Error::other("it is one of several volumes")),
                // The oldest archives mark a folder only by its slash.
                _ if kind.is_file() && entry.path_bytes().ends_with(b"/") => EntryType::Directory,
                _ => kind,
            };
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let is_sparse = |field: tar::PaxExtension| field.key_bytes().starts_with(b"GNU.sparse.");
            if entry.pax_extensions()?.is_some_and(|fields| fields.flatten().any(is_sparse)) {
                return Err(io::Error::other(
                    "it has a sparse file in pax form; make it with `--format=gnu`, or with no sparse files",
                ));
            }
            // That is how tar stores a file that it was given twice.
            if kind == EntryType::Link && target == path {
                continue;
            }
            if !matches!(kind, EntryType::Directory | EntryType::XGlobalHeader) {
                // A later entry replaces an earlier one.
                _ = fs::remove_file(self.tree.place(&path)?);
            }
            match kind {
                EntryType::Directory => _ = self.tree.folder(&path)?,
                EntryType::Symlink => symlink(target, self.tree.place(&path)?)?,
                EntryType::Link => {
                    let original = self.tree.place(&target)?;
                    // Each task's copy has it twice.
                    self.admit(original.symlink_metadata()?.len())?;
                    fs::hard_link(original, self.tree.place(&path)?)?;
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let (mode, size) = (entry.header().mode()?, entry.size());
                    let modified =
                        UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime().unwrap_or(0)));
                    if self.tree.file(&path, mode, modified, &mut entry)? != size {
                        return Err(io::Error::other("it is cut off"));
                    }
                }
                _ => continue,
            }
            self.files.extend((!kind.is_dir()).then_some(path));
        }
        // The second block of the end marker is left, and then a compressed stream's checksum.
        match io::copy(&mut archive.into_inner(), &mut io::sink())? {
            0 => Err(io::Error::other("it is cut off")),
            _ => Ok(()),
        }
    }

    fn zip(&mut self, file: File) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(io::BufReader::new(file))?;
        for index in 0..archive.len() {
            self.admit(archive.by_index_raw(index)?.size())?;
        }
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            // Windows has written either kind of slash.
            let (name, size) = (entry.name()?.replace('\\', "/"), entry.size());
            let path = Path::new(&name);
            let modified =
                entry.last_modified().and_then(|time| humantime::parse_rfc3339_weak(&time.to_string()).ok());
            if name.ends_with('/') {
                self.tree.folder(Path::new(name.trim_end_matches('/')))?;
            } else if entry.is_symlink() {
                symlink(io::read_to_string(entry.take(4096))?, self.tree.place(path)?)?;
            } else if self.tree.file(
                path,
                entry.unix_mode().unwrap_or(0o755),
                modified,
                (&mut entry).take(size + 1),
            )? != size
            {
                return Err(io::Error::other(format!("{name:?} is not of the size that the archive states")));
            }
            self.files.extend((!name.ends_with('/')).then(|| path.into()));
        }
        Ok(())
    }
}
